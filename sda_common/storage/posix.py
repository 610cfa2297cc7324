"""Storage in a folder, local or on NFS. No link below the root is followed, and only regular files are opened."""

import errno
import hashlib
import math
import os
import secrets
import stat
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import groupby
from urllib.parse import quote, unquote

from sda_common.concurrency import checkpoint
from sda_common.errors import describe
from sda_common.storage import direct_io, guarded_unlink
from sda_common.storage.base import (
    OWN_FOLDER,
    Changed,
    Chunks,
    Entry,
    Listing,
    Missing,
    NotAFile,
    Partial,
    Replay,
    Storage,
    Taken,
    exactly,
)
from sda_common.storage.settings import StorageSettings
from sda_common.storage.volume import LOST_AND_FOUND, Volume


class PosixStorage(Storage):
    buffer_mib = 12

    def __init__(self, settings: StorageSettings) -> None:
        self.location = settings.location
        self._volume = Volume(settings)

    @property
    def volume(self) -> Volume:
        return self._volume

    def expect(self, identity: str | None) -> None:
        self._volume.identity = identity

    def read_mark(self, name: str) -> str | None:
        return self._volume.read_mark(name)

    def write_mark(self, name: str, text: str) -> None:
        self._volume.write_mark(name, text)

    def check(self, *, writing: bool = False) -> None:
        self._volume.check(writing)

    def room(self) -> int:
        return self._volume.room()

    def scan(self, prefix: str = "", enough: float = math.inf) -> Listing:
        start = prefix[: prefix.rfind("/") + 1]
        listing, folders = Listing(), [start] if self._is_a_folder(start) else []
        with self._volume.watching_for_outage(), self._volume.mounted():
            while folders and len(listing.entries) < enough:
                checkpoint()
                folder = folders.pop()
                try:
                    folders += self._list(folder, prefix, listing.entries)
                except OSError as error:
                    if not folder:
                        raise
                    if not isinstance(error, FileNotFoundError):  # a folder that has just been removed holds nothing
                        listing.unreadable[folder] = error.strerror or describe(error)
        self.check()  # a volume that went away halfway would look half empty
        return listing

    def stat(self, key: str) -> Entry:
        with self._volume.folder_of(key) as (folder, name):
            return entry_of(key, os.stat(name, dir_fd=folder, follow_symlinks=False))

    def sizes_of(self, keys: Collection[str]) -> dict[str, int]:
        """The keys of one folder share the walk down to it."""
        sizes: dict[str, int | None] = {}
        for parent, in_folder in groupby(sorted(keys), lambda key: key[: key.rfind("/") + 1]):
            with suppress(Missing), self._volume.folder_of(f"{parent}any") as (folder, _):
                sizes |= {key: _size_of(key.removeprefix(parent), folder) for key in in_folder}
        return {key: size for key, size in sizes.items() if size is not None}

    @contextmanager
    def open(self, key: str) -> Iterator["_Reader"]:
        with ExitStack() as stack:
            with self._volume.folder_of(key) as (folder, name):
                entry_of(key, os.stat(name, dir_fd=folder, follow_symlinks=False))
                file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
                stack.callback(os.close, file)
                entry = entry_of(key, os.fstat(file))
            yield _Reader(self._volume, file, entry)

    def write(
        self, key: str, size: int, chunks: Chunks, replay: Replay | None = None, *, exclusive: bool = False
    ) -> Entry:
        self.abort_writes(key)
        with self._volume.watching_for_outage():
            self._volume.require_room(size)
        return self._place(key, size, exactly(size, chunks), exclusive=exclusive)

    def delete(self, key: str, version: str | None = None) -> None:
        with suppress(Missing), self._volume.folder_of(key) as (folder, name):
            if version is None:
                os.unlink(name, dir_fd=folder)
            else:
                entry = entry_of(key, os.stat(name, dir_fd=folder, follow_symlinks=False))
                if entry.version != version or not guarded_unlink.unlink_if(folder, name, partial(_is_same, entry)):
                    raise Changed(f"{key} has been replaced")
            os.fsync(folder)

    def recover(self, key: str) -> None:
        with suppress(Missing), self._volume.folder_of(key) as (folder, name):
            guarded_unlink.put_back(folder, name)

    def partials(self, key: str | None = None) -> list[Partial]:
        with self._own_folder() as own, self._volume.watching_for_outage():
            stems = {name: name.rpartition(".")[0] for name in os.listdir(own) if "." in name}  # a mark has no dot
        wanted = key and _partial_stem(key)
        return [Partial(key or unquote(stem), name) for name, stem in stems.items() if wanted in (None, stem)]

    def abort(self, partial: Partial) -> None:
        with self._own_folder() as own, self._volume.watching_for_outage(), suppress(FileNotFoundError):
            os.unlink(partial.handle, dir_fd=own)

    def close(self) -> None:
        """A folder holds nothing open between calls."""

    @contextmanager
    def _own_folder(self) -> Iterator[int]:
        with self._volume.folder_of(f"{OWN_FOLDER}/any", create=True) as (own, _):
            yield own

    def _place(self, key: str, size: int, chunks: Chunks, *, exclusive: bool) -> Entry:
        """Write a file under a name of its own, and then move it to its key."""
        unfinished = f"{_partial_stem(key)}.{secrets.token_hex(8)}"
        with (
            self._own_folder() as own,
            open(unfinished, "xb", 0, opener=partial(os.open, mode=0o666, dir_fd=own)) as file,
        ):
            try:
                _write_durably(file.fileno(), size, chunks)
                with self._volume.folder_of(key, create=True) as (folder, name):
                    try:
                        (os.link if exclusive else os.rename)(unfinished, name, src_dir_fd=own, dst_dir_fd=folder)
                    except FileExistsError as error:
                        raise Taken(key) from error
                    os.fsync(folder)
            finally:
                with suppress(OSError):
                    os.unlink(unfinished, dir_fd=own)
            return entry_of(key, os.fstat(file.fileno()))

    def _is_a_folder(self, start: str) -> bool:
        """Without following a link. One that cannot be entered counts, so that the listing names it."""
        try:
            with self._volume.folder_of(f"{start}any"):
                return True
        except Missing:
            return False
        except OSError:
            return True

    def _list(self, folder: str, prefix: str, entries: list[Entry]) -> Iterator[str]:
        """Add a folder's files to `entries`, and give its folders."""
        with os.scandir(self._volume.root / folder) as children:
            for child in children:
                key = folder + child.name
                if not key.startswith(prefix):
                    continue
                if child.is_dir(follow_symlinks=False) and key not in (OWN_FOLDER, LOST_AND_FOUND):
                    yield f"{key}/"
                else:
                    with suppress(FileNotFoundError, NotAFile):
                        entries.append(entry_of(key, child.stat(follow_symlinks=False)))


def _size_of(name: str, folder: int) -> int | None:
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENAMETOOLONG):
            return None
        raise
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _is_same(entry: Entry, status: os.stat_result) -> bool:
    """Not by the version, which moving a file changes."""
    return stat.S_ISREG(status.st_mode) and entry_of(entry.key, status).identity == entry.identity


def _write_durably(file: int, size: int, chunks: Chunks) -> None:
    if size < direct_io.SMALLEST_FILE:
        for chunk in chunks:
            direct_io.write_whole(file, chunk)
    else:
        direct_io.turn_on(file)
        direct_io.write(file, size, chunks)
    os.fsync(file)


def _partial_stem(key: str) -> str:
    stem = quote(key, safe="")
    return stem if len(stem) < 200 else hashlib.sha256(stem.encode()).hexdigest()


def entry_of(key: str, status: os.stat_result) -> Entry:
    if not stat.S_ISREG(status.st_mode):
        raise NotAFile(f"{key} is not a regular file")
    identity = f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"
    return Entry(key, status.st_size, status.st_mtime, f"{identity}:{status.st_ctime_ns}", identity)


class _Reader:
    def __init__(self, volume: Volume, file: int, entry: Entry) -> None:
        self._volume = volume
        self._file = file
        self.entry = entry
        self._is_direct = entry.size >= direct_io.SMALLEST_FILE
        if self._is_direct:
            direct_io.turn_on(file)

    def chunks(self, begin: int = 0, end: int | None = None) -> Chunks:
        end = self.entry.size if end is None else end
        with self._volume.watching_for_outage():
            for chunk in exactly(end - begin, self._read(begin, end)):
                if not _is_same(self.entry, os.fstat(self._file)):
                    raise Changed(f"{self.entry.key} changed while it was read")
                yield chunk

    def uncache(self) -> None:
        os.posix_fadvise(self._file, 0, 0, os.POSIX_FADV_DONTNEED)

    def _read(self, begin: int, end: int) -> Chunks:
        if self._is_direct:
            return direct_io.read(self._file, begin, end)
        buffer = memoryview(bytearray(end - begin))
        return iter([buffer[: direct_io.fill(buffer, self._file, begin, len(buffer))]])
