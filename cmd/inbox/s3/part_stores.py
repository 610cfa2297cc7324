"""Where the parts of an upload lie until they are joined. Every method blocks."""

import os
import secrets
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import BinaryIO, Protocol

from sda_common.storage import direct_io
from sda_common.storage.base import OWN_FOLDER, Chunks, Entry, Missing, Storage, exactly
from sda_common.storage.inbox import Inbox
from sda_common.storage.posix import PosixStorage, entry_of

_PARTS = f"{OWN_FOLDER}/parts"
_SECONDS_TO_BEGIN = 600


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
    begins_at: int | None = None
    """Its offset, if it lies in the upload's one file."""


class PartStore(Protocol):
    takes_offsets: bool

    def begin(self, upload: StoredUpload) -> str: ...

    def write(self, upload: StoredUpload, number: int, size: int, chunks: Chunks, begins_at: int | None) -> str:
        """Store a part durably."""

    def join(self, upload: StoredUpload, parts: Sequence[Part], are_in_place: bool) -> Entry | None:
        """As Storage.write. Raises Missing if parts are lost."""

    def drop_part(self, handle: str) -> None:
        """For one that has been sent again, and had no offset."""

    def drop(self, upload: StoredUpload) -> None: ...

    def upload_ids(self) -> list[str]:
        """Those that have parts here, as far as they are certainly ours."""

    def drop_cut_off_writes(self, age: timedelta) -> None:
        """Remove what was being written when a daemon was killed, as far as it is certainly ours."""


def part_store_of(inbox: Storage) -> PartStore:
    assert isinstance(inbox, Inbox)
    if isinstance(inbox.storage, PosixStorage):
        return FolderParts(inbox, inbox.storage)
    from inbox.s3.bucket_parts import BucketParts  # the SDK costs time and memory that a POSIX node can spare

    return BucketParts(inbox)


class FolderParts:
    """A part lies at its offset in one file for the whole upload, or else is a file of its own."""

    takes_offsets = True

    def __init__(self, inbox: Inbox, storage: PosixStorage) -> None:
        self._inbox = inbox
        self._storage = storage

    def begin(self, upload: StoredUpload) -> str:
        """The file is made here alone. If a later part made it again after a loss, the earlier ones would be zeros."""
        self._storage.check(writing=True)
        self._storage.write(_file_of(upload), 0, iter(()))
        return ""

    def write(self, upload: StoredUpload, number: int, size: int, chunks: Chunks, begins_at: int | None) -> str:
        if begins_at is None:
            self._storage.write(key := f"{_PARTS}/{upload.id}/{number}.{secrets.token_hex(8)}", size, chunks)
            return key
        volume = self._storage.volume
        volume.require_room(size)
        with volume.folder_of(_file_of(upload)) as (folder, name), _open_for_writing(folder, name) as file:
            direct_io.turn_on(file.fileno())
            direct_io.write_at(file.fileno(), begins_at, size, exactly(size, chunks))
            os.fsync(file)
        return _file_of(upload)

    def join(self, upload: StoredUpload, parts: Sequence[Part], are_in_place: bool) -> Entry | None:
        def whole() -> Chunks:
            for part in parts:
                with self._storage.open(part.handle) as reader:
                    yield from reader.chunks(begin := part.begins_at or 0, begin + part.size)

        size = sum(part.size for part in parts)
        if are_in_place:
            return self._move_into_place(parts[0].handle, size, upload.inbox_path)
        return self._inbox.write(upload.inbox_path, size, whole())

    def _move_into_place(self, key: str, size: int, inbox_path: str) -> Entry:
        volume = self._storage.volume
        with volume.folder_of(key) as (folder, name), _open_for_writing(folder, name) as file:
            if os.fstat(file.fileno()).st_size < size:
                raise Missing(key)
            file.truncate(size)  # the last block was written whole
            os.fsync(file)
            with volume.folder_of(self._inbox.stored_key(inbox_path), create=True) as (new_folder, new_name):
                os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=new_folder)
                os.fsync(new_folder)
            return entry_of(inbox_path, os.fstat(file.fileno()))

    def drop_part(self, handle: str) -> None:
        self._storage.delete(handle)

    def drop(self, upload: StoredUpload) -> None:
        with suppress(Missing), self._storage.volume.folder_of(f"{_PARTS}/{upload.id}") as (folder, name):
            shutil.rmtree(name, ignore_errors=True, dir_fd=folder)  # the next sweep finds what stays

    def upload_ids(self) -> list[str]:
        # The folder of an upload that is just beginning is there a moment before its record.
        with suppress(Missing), self._storage.volume.folder_of(f"{_PARTS}/any") as (folder, _):
            begun_by = time.time() - _SECONDS_TO_BEGIN
            return [name for name in os.listdir(folder) if os.stat(name, dir_fd=folder).st_mtime < begun_by]
        return []

    def drop_cut_off_writes(self, age: timedelta) -> None:
        for partial in self._storage.partials():
            with suppress(Missing):
                if self._storage.stat(f"{OWN_FOLDER}/{partial.handle}").modified < time.time() - age.total_seconds():
                    self._storage.abort(partial)


def _file_of(upload: StoredUpload) -> str:
    return f"{_PARTS}/{upload.id}/whole"


def _open_for_writing(folder: int, name: str) -> BinaryIO:
    """This neither makes the file nor empties it."""
    return open(os.open(name, os.O_WRONLY | os.O_NOFOLLOW, dir_fd=folder), "wb", buffering=0)
