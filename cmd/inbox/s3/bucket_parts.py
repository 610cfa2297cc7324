"""The parts of an upload to an inbox that is a bucket. They go straight into a multipart upload of its own."""

import hashlib
from collections.abc import Sequence
from datetime import timedelta

from inbox.s3.part_stores import Part, StoredUpload
from sda_common.concurrency import run_aside
from sda_common.storage import multipart
from sda_common.storage.base import Chunks, Entry, Missing, Partial
from sda_common.storage.bucket import Attempt
from sda_common.storage.inbox import Inbox
from sda_common.storage.s3 import S3Storage


class BucketParts:
    takes_offsets = False

    def __init__(self, inbox: Inbox) -> None:
        assert isinstance(inbox.storage, S3Storage)
        self._storage = inbox.storage

    def begin(self, upload: StoredUpload) -> str:
        metadata = self._attempt(upload).metadata
        created = self._storage.bucket.request("create_multipart_upload", upload.inbox_path, Metadata=metadata)
        return str(run_aside(created)["UploadId"])

    def write(self, upload: StoredUpload, number: int, size: int, chunks: Chunks, begins_at: int | None) -> str:
        try:
            return multipart.send_part(self._attempt(upload), upload.handle, number, size, chunks)
        except multipart.Forgotten as error:
            raise Missing(upload.id) from error

    def join(self, upload: StoredUpload, parts: Sequence[Part], are_in_place: bool) -> Entry | None:
        attempt, listed = self._attempt(upload), [{"PartNumber": part.number, "ETag": part.handle} for part in parts]
        try:
            run_aside(multipart.complete(attempt, upload.handle, listed))
        except multipart.Forgotten as error:
            raise Missing(upload.id) from error
        return self._storage.made_by(attempt)

    def drop_part(self, handle: str) -> None:
        """The bucket has replaced it."""

    def drop(self, upload: StoredUpload) -> None:
        self._storage.abort(Partial(upload.inbox_path, upload.handle))

    def upload_ids(self) -> list[str]:
        """Other servers may have multipart uploads in the same bucket, and nothing tells those from ours."""
        return []

    def drop_cut_off_writes(self, age: timedelta) -> None:
        """The same holds here. The next write to the key clears them."""

    def _attempt(self, upload: StoredUpload) -> Attempt:
        """The upload's ID is not stored with the object, since `sda upload` derives a key from it."""
        return Attempt(self._storage.bucket, upload.inbox_path, hashlib.sha256(upload.id.encode()).hexdigest()[:16])
