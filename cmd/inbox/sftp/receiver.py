"""One upload, from the client's first write to its close."""

import asyncio
import errno
import os
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import Counter

from inbox.gate import LOOK_BACK, Gate
from inbox.quota import Quota
from inbox.sftp.folder import Folder
from sda_common.concurrency import abandon, in_thread
from sda_common.errors import BadUpload, UploadProblem
from sda_common.files.digests import UploadDigests, UploadHasher
from sda_common.storage.base import CHUNK_SIZE, Entry, Missing
from sda_common.storage.direct_io import write_whole

RECEIVED = Counter("sda_sftp_received_bytes", "Bytes of uploads that have been written.")

_MOST_OUT_OF_ORDER = 4 * CHUNK_SIZE
_BYTES_PER_SYNC = 16 * CHUNK_SIZE
_CANNOT_BE_CHANGED = "What has been written cannot be changed. Upload the file again."


@dataclass(frozen=True)
class Received:
    entry: Entry
    digests: UploadDigests | None
    """None if the upload was resumed, or is a bundle."""


class Receiver:
    """Bytes reach the disk in order and only through the gate, so a file can be resumed by its size."""

    def __init__(self, folder: Folder, quota: Quota, key: str, size: int, *, appending: bool) -> None:
        """`size` is how much of the file is there already."""
        self.key, self.size = key, size
        self.modified: int | None = None
        self._promised_size = 0
        self._folder, self._quota, self._appending = folder, quota, appending
        self._gate, self._hasher = Gate(), UploadHasher()
        self._kept: int | None = None
        self._file: int | None = None
        self._early: dict[int, bytes] = {}
        self._batch: list[bytes] = []
        self._batch_size = self._unsynced = 0
        self._writing: asyncio.Future[None] | None = None
        self._syncing: asyncio.Future[None] | None = None
        self._failure: Exception | None = None

    @property
    def apparent_size(self) -> int:
        """As the client expects it to be, whatever has reached the disk."""
        return max(self.size, self._promised_size, *(offset + len(data) for offset, data in self._early.items()))

    async def resize(self, size: int) -> None:
        """Clients do this to cut a file before they write to it, or to reserve its room."""
        if size < self.size:
            if self._kept is not None:
                raise OSError(errno.EINVAL, _CANNOT_BE_CHANGED)
            await in_thread(self._folder.truncate, self.key, size)
            self.size = size
        self._promised_size = size

    def fail(self, error: Exception) -> None:
        self._failure = error

    async def write(self, offset: int, data: bytes) -> None:
        if self._failure:
            raise self._failure.with_traceback(None)
        try:
            await self._take(offset, data)
        except Exception as error:
            self._failure = error
            raise

    async def finish(self) -> Received | None:
        """Give the file its place, unless anything has gone wrong. None if nothing was written."""
        if not self._failure and not self.size and not self._early:
            # Some clients create a file, close it, and open it again to write.
            await in_thread(self._folder.truncate, self.key, 0)
            return None
        if not self._failure and self._kept is None:
            if self.modified is not None:
                with suppress(Missing):  # an unfinished upload
                    await in_thread(self._folder.touch, self.key, self.modified)
            return None
        await self.write(self.size, b"")
        if self.size < self.apparent_size:
            raise OSError(errno.EINVAL, "The upload has a gap. Send a file in order, over one connection.")
        if self._file is None:
            self._failure = BadUpload(UploadProblem.NOT_CRYPT4GH)
            raise self._failure
        if self.size > CHUNK_SIZE:  # the long wait for the disk comes while the file still looks incomplete
            await self._flush(hold_back=1)
            await self._wait_for_the_disk()
            await in_thread(os.fdatasync, self._file)
        await self._flush(hold_back=0)
        await self._wait_for_the_disk()
        if self.modified is not None:
            await in_thread(os.utime, self._file, (self.modified, self.modified))
        entry = await in_thread(self._folder.finish, self.key, self._file)
        return Received(entry, None if self._kept or self._gate.is_bundle else self._hasher.digests())

    async def release(self) -> None:
        """Keep what can be resumed."""
        try:
            with suppress(Exception):
                if self._file is not None and self._batch:
                    await self._flush(hold_back=1)
                await self._wait_for_the_disk()
            if isinstance(self._failure, BadUpload):
                await in_thread(self._folder.abandon_if_empty if self._file is None else self._folder.abandon, self.key)
        finally:
            self._quota.written(self._batch_size)
            if self._file is not None:
                await in_thread(os.close, self._file)

    async def _take(self, offset: int, data: bytes) -> None:
        if self._kept is None:
            self._kept = self.size = self.size if self._appending else min(offset, self.size)
            if self._kept:
                self._gate.resume(*await in_thread(self._ends_of_what_is_kept))
        if (offset := self.size if self._appending else offset) < self.size:
            raise OSError(errno.EINVAL, _CANNOT_BE_CHANGED)
        self._early[offset] = data
        while (piece := self._early.pop(self.size, None)) is not None:
            self._gate.admit(piece)
            await self._quota.take(len(piece))
            self._batch.append(piece)
            self._batch_size += len(piece)
            self.size += len(piece)
        if sum(map(len, self._early.values())) > _MOST_OUT_OF_ORDER or len(self._early) > 4096:
            raise OSError(errno.EINVAL, "Send a file in order, over one connection.")
        if self._gate.is_open and self._file is None:
            self._file = await in_thread(self._folder.begin, self.key, self._kept)
        if self._batch_size > CHUNK_SIZE or len(self._batch) > 4096:
            await self._flush(hold_back=1)

    async def _flush(self, hold_back: int) -> None:
        """Until the close, the last byte is held back: a client does not resume a file that looks complete."""
        if self._writing:
            await self._writing
        assert self._file is not None
        whole = memoryview(b"".join(self._batch))
        data, rest = whole[: max(len(whole) - hold_back, 0)], bytes(whole[max(len(whole) - hold_back, 0) :])
        self._batch, self._batch_size = [rest] if rest else [], len(rest)
        self._writing = asyncio.ensure_future(in_thread(self._write, self._file, data))
        self._writing.add_done_callback(lambda _: self._quota.written(len(data)))
        self._unsynced += len(data)
        if self._unsynced > _BYTES_PER_SYNC and (not self._syncing or self._syncing.done()):
            if self._syncing:
                self._syncing.result()
            self._syncing, self._unsynced = asyncio.ensure_future(in_thread(os.fdatasync, self._file)), 0

    async def _wait_for_the_disk(self) -> None:
        if running := [each for each in (self._writing, self._syncing) if each]:
            await asyncio.wait(running)
            for each in running:
                abandon(each)
            for each in running:
                each.result()

    def _write(self, file: int, data: memoryview) -> None:
        self._folder.require_room(len(data))
        self._hasher.update(data)
        RECEIVED.inc(len(data))
        write_whole(file, data)

    def _ends_of_what_is_kept(self) -> tuple[bytes, bytes]:
        """Enough for the gate to go on where it was."""
        with open(self._folder.open(self.key), "rb") as file:
            head = file.read(min(self.size, LOOK_BACK))
            file.seek(tail_at := max(self.size - LOOK_BACK, 0))
            return head, file.read(self.size - tail_at)
