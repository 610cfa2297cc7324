"""Storage in a folder, local or on NFS. No link below the root is followed, and only regular files are opened."""

import asyncio
import hashlib
import os
import secrets
import stat
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote

from sda_common.concurrency import Lane, read_ahead
from sda_common.storage.base import (
    CHUNK_SIZE,
    Changed,
    Chunks,
    Entry,
    Listing,
    Missing,
    NotAFile,
    Partial,
    Reader,
    Replay,
    Storage,
    exactly,
)
from sda_common.storage.settings import StorageSettings
from sda_common.storage.volume import MARKER, Volume


class PosixStorage(Storage):
    def __init__(self, settings: StorageSettings) -> None:
        self._volume = Volume(Path(settings.location), settings.variable("location"))

    async def check(self, *, writing: bool = False) -> None:
        await asyncio.to_thread(self._volume.check, writing)

    async def scan(self) -> Listing:
        return await asyncio.to_thread(self._scan)

    async def stat(self, key: str) -> Entry:
        def look() -> Entry:
            with self._volume.folder_of(key) as (folder, name):
                return _entry(key, os.stat(name, dir_fd=folder, follow_symlinks=False))

        return await asyncio.to_thread(look)

    @asynccontextmanager
    async def open(self, key: str) -> AsyncIterator[Reader]:
        with Lane() as lane:
            reader = _Reader(self._volume, lane)
            try:
                await lane.start(reader.open, key)
                yield reader
            finally:
                await lane.leave_with(reader.close)

    async def write(self, key: str, size: int, chunks: Chunks, replay: Replay | None = None) -> None:
        writer = _Writer(self._volume, key)
        with Lane() as lane:
            try:
                await lane.start(writer.begin, size)
                async for chunk in exactly(size, chunks):
                    await lane.queue(writer.write, chunk)
                await lane.finish()
                await lane.start(writer.commit)
            except BaseException:
                await lane.leave_with(writer.abandon)
                raise

    async def delete(self, key: str) -> None:
        def remove() -> None:
            _abort_writes(self._volume, key)
            with suppress(Missing), self._volume.folder_of(key) as (folder, name):
                os.unlink(name, dir_fd=folder)
                os.fsync(folder)

        await asyncio.to_thread(remove)

    async def partials(self, key: str | None = None) -> list[Partial]:
        return await asyncio.to_thread(list, _partials(self._volume, key))

    async def abort(self, partial: Partial) -> None:
        await asyncio.to_thread((self._volume.marker / partial.handle).unlink, missing_ok=True)

    async def close(self) -> None:
        """A folder holds nothing open between calls."""

    def _scan(self) -> Listing:
        listing, folders = Listing(), [""]
        with self._volume.watching_for_outage(), self._volume.mounted():
            while folders:
                folder = folders.pop()
                try:
                    with os.scandir(self._volume.root / folder) as children:
                        for child in children:
                            key = folder + child.name
                            if child.is_dir(follow_symlinks=False) and key != MARKER:
                                folders.append(f"{key}/")
                            else:
                                with suppress(FileNotFoundError, NotAFile):
                                    listing.entries.append(_entry(key, child.stat(follow_symlinks=False)))
                except OSError:
                    if not folder:
                        raise
                    listing.unreadable.append(folder)
        self._volume.check()  # a volume that went away halfway would look half empty
        return listing


def _partials(volume: Volume, key: str | None) -> Iterator[Partial]:
    with volume.watching_for_outage():
        for name in os.listdir(volume.marker):
            stem = name.rpartition(".")[0]
            if key is None or stem == _partial_stem(key):
                with suppress(FileNotFoundError):
                    yield Partial(key or unquote(stem), name, (volume.marker / name).stat().st_mtime)


def _abort_writes(volume: Volume, key: str) -> None:
    for partial in _partials(volume, key):
        (volume.marker / partial.handle).unlink(missing_ok=True)


def _partial_stem(key: str) -> str:
    stem = quote(key, safe="")
    return stem if len(stem) < 200 else hashlib.sha256(stem.encode()).hexdigest()


def _entry(key: str, status: os.stat_result) -> Entry:
    if not stat.S_ISREG(status.st_mode):
        raise NotAFile(f"{key} is not a regular file")
    identity = f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"
    return Entry(key, status.st_size, status.st_mtime, f"{identity}:{status.st_ctime_ns}", identity)


class _Reader:
    entry: Entry

    def __init__(self, volume: Volume, lane: Lane) -> None:
        self._volume = volume
        self._lane = lane
        self._file = -1

    def open(self, key: str) -> None:
        with self._volume.folder_of(key) as (folder, name):
            _entry(key, os.stat(name, dir_fd=folder, follow_symlinks=False))
            self._file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            self.entry = _entry(key, os.fstat(self._file))

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)

    async def chunks(self, start: int = 0, stop: int | None = None) -> Chunks:
        stop = self.entry.size if stop is None else stop
        reads = (self._lane.start(self._read, at, min(CHUNK_SIZE, stop - at)) for at in range(start, stop, CHUNK_SIZE))
        async for chunk in read_ahead(reads, 1):
            yield memoryview(chunk)

    def _read(self, offset: int, size: int) -> bytes:
        with self._volume.watching_for_outage():
            data = os.pread(self._file, size, offset)
            while len(data) < size and (more := os.pread(self._file, size - len(data), offset + len(data))):
                data += more
            if len(data) < size or _entry(self.entry.key, os.fstat(self._file)).identity != self.entry.identity:
                raise Changed(f"{self.entry.key} changed while it was read")
        return data


class _Writer:
    def __init__(self, volume: Volume, key: str) -> None:
        self._volume = volume
        self._key = key
        self._partial = volume.marker / f"{_partial_stem(key)}.{secrets.token_hex(8)}"
        self._open = ExitStack()

    def begin(self, size: int) -> None:
        _abort_writes(self._volume, self._key)
        with self._volume.watching_for_outage():
            self._volume.require_room(size)
            self._file = self._open.enter_context(self._partial.open("xb"))

    def write(self, chunk: memoryview) -> None:
        with self._volume.watching_for_outage():
            self._file.write(chunk)

    def commit(self) -> None:
        with self._volume.folder_of(self._key, create=True) as (folder, name):
            self._file.flush()
            os.fsync(self._file.fileno())
            self._file.close()
            os.rename(self._partial, name, dst_dir_fd=folder)
            os.fsync(folder)

    def abandon(self) -> None:
        with suppress(OSError):
            self._open.close()
        with suppress(OSError):
            self._partial.unlink()
