"""Storage in an S3 bucket."""

import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from botocore import exceptions as sdk

from sda_common.concurrency import checkpoint, result_of, run_aside, sleep, start_aside
from sda_common.errors import Outage
from sda_common.storage.base import (
    CHUNK_SIZE,
    OWN_FOLDER,
    Changed,
    Chunks,
    Entry,
    Listing,
    Missing,
    Partial,
    Reader,
    Replay,
    Storage,
    Taken,
    exactly,
)
from sda_common.storage.bucket import Attempt, Bucket, patiently, status_of
from sda_common.storage.bucket_deletes import BucketDeletes
from sda_common.storage.multipart import MIN_PART_SIZE, Forgotten, MultipartUpload
from sda_common.storage.settings import StorageSettings

KEYS_PER_PAGE = 1000
_FEWEST_KEYS_PER_PAGE = 10
_RANGE_SIZE = 2 * CHUNK_SIZE
_RANGES_AHEAD = 2
_FIRST_RANGE_SIZE = 2**17
_SECONDS_TO_APPEAR = 300


class S3Storage(Storage):
    buffer_mib = 64

    def __init__(self, settings: StorageSettings) -> None:
        self.location = settings.location
        self._bucket = Bucket(settings)
        self._deletes = BucketDeletes(self._bucket)

    @property
    def bucket(self) -> Bucket:
        return self._bucket

    def expect(self, identity: str | None) -> None:
        self._bucket.identity = identity

    def read_mark(self, name: str) -> str | None:
        return run_aside(self._bucket.read_mark(name))

    def write_mark(self, name: str, text: str) -> None:
        self.check()
        run_aside(self._bucket.request("put_object", f"{OWN_FOLDER}/{name}", Body=f"{text}\n".encode()))

    def check(self, *, writing: bool = False) -> None:
        run_aside(self._bucket.check())
        if writing:
            run_aside(self._bucket.check_writing())

    def scan(self, prefix: str = "", enough: float = math.inf) -> Listing:
        listing, own = Listing(), f"{self._bucket.prefix}{OWN_FOLDER}/"
        query = {"Prefix": self._bucket.prefix + prefix}
        while True:
            page = run_aside(self._bucket.request("list_objects_v2", MaxKeys=KEYS_PER_PAGE, **query))
            listing.entries += [
                _entry(self._key_of(item), item["Size"], item)
                for item in page.get("Contents", ())
                if not item["Key"].endswith("/") and not item["Key"].startswith(own)
            ]
            if not page.get("IsTruncated") or len(listing.entries) >= enough:
                self.check()  # a bucket that has been emptied or swapped must not pass for one whose objects are gone
                return listing
            query = {"Prefix": query["Prefix"]} | self._rest_of(page)

    def sizes_of(self, keys: Collection[str]) -> dict[str, int]:
        """Keys that lie close together share a listing, which is far cheaper than a request for each."""
        wanted, sizes, page_size, listed_until = deque(sorted(keys)), {}, _FEWEST_KEYS_PER_PAGE, ""
        while wanted:
            start = self._bucket.prefix + max(listed_until, wanted[0][:-1])
            listing = self._bucket.request(
                "list_objects_v2", Prefix=self._bucket.prefix, StartAfter=start, MaxKeys=page_size
            )
            page = run_aside(listing)
            listed = {self._key_of(item): item["Size"] for item in page.get("Contents", ())}
            if page.get("IsTruncated") and not listed:
                raise Outage(f"{self.location} gave a part of a listing, and no way to get the rest")
            listed_until, before = max(listed, default=""), len(wanted)
            while wanted and (wanted[0] <= listed_until or not page.get("IsTruncated")):
                if (key := wanted.popleft()) in listed:
                    sizes[key] = listed[key]
            page_size = min(_FEWEST_KEYS_PER_PAGE + 4 * (before - len(wanted)), KEYS_PER_PAGE)
        return sizes

    def stat(self, key: str) -> Entry:
        head = run_aside(self._bucket.request("head_object", key))
        return _entry(key, head["ContentLength"], head)

    @contextmanager
    def open(self, key: str) -> Iterator[Reader]:
        """One request gives the object's size and version, and its first bytes. For a small one, that is all."""
        try:
            first = run_aside(self._bucket.request("get_object", key, Range=f"bytes=0-{_FIRST_RANGE_SIZE - 1}"))
        except sdk.ClientError as error:
            if status_of(error) not in (400, 416):  # a name that the bucket cannot hold, and an empty object
                raise
            entry, start = self.stat(key), b""
        else:
            size = first["ContentRange"].rpartition("/")[2] if "ContentRange" in first else len(first["Body"])
            entry, start = _entry(key, int(size), first), first["Body"]
        yield _Reader(self._bucket, entry, start)

    def write(
        self, key: str, size: int, chunks: Chunks, replay: Replay | None = None, *, exclusive: bool = False
    ) -> Entry | None:
        condition, attempt = {"IfNoneMatch": "*"} if exclusive else {}, Attempt(self._bucket, key)
        if size > MIN_PART_SIZE:
            self.abort_writes(key)
            MultipartUpload(attempt, size, replay).run(exactly(size, chunks), condition)
        else:
            body = b"".join(map(bytes, exactly(size, chunks)))
            try:
                run_aside(self._bucket.request("put_object", key, Body=body, Metadata=attempt.metadata, **condition))
            except Taken:
                if not run_aside(attempt.has_worked()):
                    raise
        return self.made_by(attempt)

    def made_by(self, attempt: Attempt) -> Entry | None:
        """The object that a write has made, unless another has taken its place."""
        head = self._head_when_shown(attempt.key)
        return _entry(attempt.key, head["ContentLength"], head) if attempt.has_made(head) else None

    def copy_within_server(self, key: str, source: Reader, offset: int, count: Callable[[int], None]) -> bool:
        size = source.entry.size - offset
        if not (isinstance(source, _Reader) and source.bucket.server == self._bucket.server and size > MIN_PART_SIZE):
            return False
        try:
            MultipartUpload(Attempt(self._bucket, key), size, None).copy(source.bucket, source.entry, offset, count)
        except (sdk.ClientError, Missing, Forgotten):
            return False  # our login may not read that bucket, for one. Reading it will tell
        self._head_when_shown(key)
        return True

    def delete(self, key: str, version: str | None = None) -> None:
        self.check()
        with suppress(Missing):
            run_aside(self._deletes.delete(key, version))

    def delete_older_versions(self, key: str) -> int:
        self.check()
        return run_aside(self._deletes.delete_older_versions(key))

    def recover(self, key: str) -> None:
        """A bucket deletes a version in one step."""

    def partials(self, key: str | None = None) -> list[Partial]:
        found = []
        query = {"Prefix": self._bucket.prefix + key} if key else {}  # MinIO takes a whole key here, or nothing
        while True:
            page = run_aside(self._bucket.request("list_multipart_uploads", **query))
            found += [
                Partial(self._key_of(upload), upload["UploadId"])
                for upload in page.get("Uploads", ())
                if upload["Key"].startswith(self._bucket.prefix) and key in (None, self._key_of(upload))
            ]
            if not (page.get("IsTruncated") and page.get("Uploads")):
                return found
            query |= {"KeyMarker": page["Uploads"][-1]["Key"], "UploadIdMarker": page["Uploads"][-1]["UploadId"]}

    def abort(self, partial: Partial) -> None:
        with suppress(Missing):
            run_aside(self._bucket.request("abort_multipart_upload", partial.key, UploadId=partial.handle))

    def close(self) -> None:
        self._bucket.close()

    def _rest_of(self, page: Any) -> dict[str, str]:
        if token := page.get("NextContinuationToken"):
            return {"ContinuationToken": token}
        if page.get("Contents"):  # Ceph leaves the token out at times
            return {"StartAfter": page["Contents"][-1]["Key"]}
        raise Outage(f"{self.location} gave a part of a listing, and no way to get the rest")

    def _head_when_shown(self, key: str) -> Any:
        """Some stores show a new object late, and it must not count as missing then."""
        deadline = time.monotonic() + _SECONDS_TO_APPEAR
        while True:
            with suppress(Missing):
                return run_aside(patiently(lambda: self._bucket.request("head_object", key)))
            if time.monotonic() > deadline:
                raise Outage(f"{self.location} does not show an object {_SECONDS_TO_APPEAR} seconds after taking it")
            sleep(0.2)

    def _key_of(self, item: Any) -> str:
        return str(item["Key"]).removeprefix(self._bucket.prefix)


def _entry(key: str, size: int, item: Any) -> Entry:
    return Entry(key, size, item["LastModified"].timestamp(), version=item["ETag"].strip('"'))


class _Reader:
    def __init__(self, bucket: Bucket, entry: Entry, start: bytes) -> None:
        self.bucket = bucket
        self.entry = entry
        self._start = memoryview(start)

    def chunks(self, begin: int = 0, end: int | None = None) -> Chunks:
        end = self.entry.size if end is None else end
        if begin < end <= len(self._start):
            yield self._start[begin:end]
            return
        reads = (start_aside(self._read(at, min(at + _RANGE_SIZE, end))) for at in range(begin, end, _RANGE_SIZE))
        ahead = deque(islice(reads, _RANGES_AHEAD))
        try:
            while ahead:
                data = result_of(ahead.popleft())
                ahead.extend(islice(reads, 1))
                for at in range(0, len(data), CHUNK_SIZE):
                    checkpoint()
                    yield data[at : at + CHUNK_SIZE]
        finally:
            for read in ahead:
                read.cancel()

    def uncache(self) -> None:
        """All that it gives has come from the server since it was opened."""

    async def _read(self, begin: int, end: int) -> memoryview:
        wanted = {"Range": f"bytes={begin}-{end - 1}", "IfMatch": f'"{self.entry.version}"'}
        try:
            response = await patiently(lambda: self.bucket.request("get_object", self.entry.key, **wanted))
        except Missing as error:
            raise Changed(f"{self.entry.key} was removed while it was read") from error
        return memoryview(response["Body"])
