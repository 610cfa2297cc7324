"""Where the parts of an upload lie until they are joined. Every method blocks."""

import os
import secrets
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol

from sda_common.storage.base import OWN_FOLDER, Chunks, Entry, Missing
from sda_common.storage.inbox import Inbox
from sda_common.storage.posix import PosixStorage

_PARTS = f"{OWN_FOLDER}/parts"


@dataclass(frozen=True)
class StoredUpload:
    id: str
    inbox_path: str
    handle: str = ""
    """What `begin` has returned."""


@dataclass(frozen=True)
class Part:
    number: int
    size: int
    handle: str
    """What `write` has returned."""


class PartStore(Protocol):
    def begin(self, upload: StoredUpload) -> str: ...

    def write(self, upload: StoredUpload, number: int, size: int, chunks: Chunks) -> str:
        """Store a part durably, or not at all if `chunks` raises."""

    def join(self, upload: StoredUpload, parts: Sequence[Part]) -> Entry | None:
        """As Storage.write. It may be repeated until the upload is dropped. Raises Missing if parts are lost."""

    def drop_part(self, handle: str) -> None:
        """For one that has been sent again."""

    def drop(self, upload: StoredUpload) -> None: ...

    def upload_ids(self) -> list[str]:
        """Those that have parts here, as far as they are certainly ours."""

    def drop_cut_off_writes(self, age: timedelta) -> None:
        """Remove what was being written when a daemon was killed, as far as it is certainly ours."""


def part_store_of(inbox: Inbox) -> PartStore:
    if isinstance(inbox.storage, PosixStorage):
        return FolderParts(inbox, inbox.storage)
    from inbox.s3.bucket_parts import BucketParts  # the SDK costs time and memory that a POSIX node can spare

    return BucketParts(inbox)


class FolderParts:
    """Each part is a file of its own, which is never changed. So no replica can spoil what another has confirmed."""

    def __init__(self, inbox: Inbox, storage: PosixStorage) -> None:
        self._inbox = inbox
        self._storage = storage

    def begin(self, upload: StoredUpload) -> str:
        self._storage.check(writing=True)
        return ""

    def write(self, upload: StoredUpload, number: int, size: int, chunks: Chunks) -> str:
        self._storage.write(key := f"{_PARTS}/{upload.id}/{number}.{secrets.token_hex(8)}", size, chunks)
        return key

    def join(self, upload: StoredUpload, parts: Sequence[Part]) -> Entry | None:
        def whole() -> Chunks:
            for part in parts:
                with self._storage.open(part.handle) as reader:
                    yield from reader.chunks()

        return self._inbox.write(upload.inbox_path, sum(part.size for part in parts), whole())

    def drop_part(self, handle: str) -> None:
        self._storage.delete(handle)

    def drop(self, upload: StoredUpload) -> None:
        with suppress(Missing), self._storage.volume.folder_of(f"{_PARTS}/{upload.id}") as (folder, name):
            shutil.rmtree(name, ignore_errors=True, dir_fd=folder)  # the next sweep finds what stays

    def upload_ids(self) -> list[str]:
        with suppress(Missing), self._storage.volume.folder_of(f"{_PARTS}/any") as (folder, _):
            return os.listdir(folder)
        return []

    def drop_cut_off_writes(self, age: timedelta) -> None:
        for partial in self._storage.partials():
            with suppress(Missing):
                if self._storage.stat(f"{OWN_FOLDER}/{partial.handle}").modified < time.time() - age.total_seconds():
                    self._storage.abort(partial)
