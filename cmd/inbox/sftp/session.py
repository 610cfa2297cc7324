"""One user's SFTP requests."""

import dataclasses
import errno
import functools
import os
import stat
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

import asyncssh
import structlog
from asyncssh import SFTPAttrs, SFTPName, SFTPVFSAttrs

from inbox.announcer import Announcer
from inbox.background_announcer import BackgroundAnnouncer
from inbox.quota import Quota
from inbox.sftp.attributes import attributes_of, space_of
from inbox.sftp.folder import Folder, absolute
from inbox.sftp.open_uploads import OpenUploads
from inbox.sftp.receiver import Receiver
from sda_common.concurrency import in_thread
from sda_common.errors import BadUpload, Outage, printable
from sda_common.storage.base import Missing
from sda_common.storage.layout import is_temporary
from sda_common.storage.posix import entry_of

log = structlog.get_logger()

P = ParamSpec("P")
T = TypeVar("T")

_MOST_OPEN_FILES = 32


@dataclasses.dataclass(frozen=True)
class _Download:
    file: int


def _explained(
    request: Callable[Concatenate["Session", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Session", P], Coroutine[Any, Any, T]]:
    @functools.wraps(request)
    async def explained(session: "Session", /, *arguments: P.args, **options: P.kwargs) -> T:
        with session.explaining():
            return await request(session, *arguments, **options)

    return explained


class Session(asyncssh.SFTPServer):
    def __init__(
        self, channel: asyncssh.SSHServerChannel[bytes], folder: Folder, quota: Quota, announcer: Announcer
    ) -> None:
        super().__init__(channel)
        self.has_ended = False
        self._folder, self._quota = folder, quota
        self._announcements = BackgroundAnnouncer(announcer)
        self._open_files = 0
        self._uploads = OpenUploads()
        self._last_complaint = ""

    async def begin(self) -> None:
        with suppress(Outage):  # each request then says so
            await in_thread(self._folder.create)

    async def tidy_up(self) -> None:
        with suppress(Outage):
            await in_thread(self._folder.sweep_up)
        await self._announcements.until_done()

    def map_path(self, path: bytes) -> bytes:
        """Every request that is left to the base class, such as those about links, comes through here."""
        raise asyncssh.SFTPOpUnsupported("The inbox does not offer this.")

    def format_user(self, uid: int | None) -> str:
        return "you"

    def format_group(self, gid: int | None) -> str:
        return "you"

    @_explained
    async def realpath(self, path: bytes) -> bytes:
        return absolute(path)

    @_explained
    async def stat(self, path: bytes) -> SFTPAttrs:
        key = await self._key_of(path)
        return attributes_of(self._uploads.at(key) or await in_thread(self._folder.stat, key))

    lstat = stat

    async def scandir(self, path: bytes) -> AsyncIterator[SFTPName[bytes]]:
        with self.explaining():
            self._count_open()
        try:
            with self.explaining():
                key = await self._key_of(path)
                found = await in_thread(self._folder.listing, key) | self._uploads.in_folder(key)
            for name, each in found.items():
                yield SFTPName(os.fsencode(name), attrs=attributes_of(each))
        finally:
            self._open_files -= 1

    @_explained
    async def mkdir(self, path: bytes, attrs: SFTPAttrs) -> None:
        await in_thread(self._folder.make_folder, await self._key_of(path))

    @_explained
    async def rmdir(self, path: bytes) -> None:
        await in_thread(self._folder.remove_folder, await self._key_of(path))

    @_explained
    async def remove(self, path: bytes) -> None:
        await self._announcements.until_done()
        if upload := self._uploads.at(key := await self._key_of(path)):
            upload.fail(FileNotFoundError(errno.ENOENT, "The file was removed while it was written."))
            self._uploads.discard(upload)
        with suppress(Missing) if upload else nullcontext():
            await in_thread(self._folder.remove, key)

    @_explained
    async def rename(self, oldpath: bytes, newpath: bytes, *, replace: bool = False) -> None:
        await self._announcements.until_done()
        old, new = await self._key_of(oldpath), await self._key_of(newpath)
        if old != new and self._uploads.at(new):
            raise OSError(errno.EBUSY, "A file of the new name is being written.")
        with suppress(Missing) if self._uploads.at(old) else nullcontext():
            await in_thread(functools.partial(self._folder.rename, old, new, replace=replace))
        self._uploads.rename(old, new)
        with suppress(Missing):
            entry = entry_of(new, await in_thread(self._folder.stat, new))
            if is_temporary(old) and (digests := self._announcements.hashed.get(entry.identity)):
                await self._announcements.begin(entry, digests)

    async def posix_rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self.rename(oldpath, newpath, replace=True)

    @_explained
    async def setstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        """Modes are let pass without effect, since clients set them unasked. Those that synchronise need the time."""
        if upload := self._uploads.at(key := await self._key_of(path)):
            return await self.fsetstat(upload, attrs)
        await self._announcements.until_done()
        size = (await in_thread(self._folder.stat, key)).st_size
        if attrs.size is not None and attrs.size != size:
            if attrs.size > size:
                raise OSError(errno.EINVAL, "A file can be made longer only by writing to it.")
            await in_thread(self._folder.truncate, key, attrs.size)
        elif attrs.mtime is not None:
            with suppress(Missing):  # a folder, or an unfinished upload
                before, after = await in_thread(self._folder.touch, key, attrs.mtime)
                if digests := self._announcements.hashed.get(before.identity):
                    await self._announcements.begin(after, digests)  # or the watcher would read it all again

    lsetstat = setstat

    @_explained
    async def fsetstat(self, file_obj: object, attrs: SFTPAttrs) -> None:
        if not isinstance(file_obj, Receiver):
            if attrs.size is not None:
                raise PermissionError(errno.EACCES, "The file is open for reading.")
            return
        if attrs.size is not None:
            await file_obj.resize(attrs.size)
        if attrs.mtime is not None:
            file_obj.modified = attrs.mtime

    @_explained
    async def statvfs(self, _: object) -> SFTPVFSAttrs:
        """File managers ask for the free space before they copy."""
        return space_of(*await self._quota.space())

    async def fstatvfs(self, file_obj: object) -> SFTPVFSAttrs:
        return await self.statvfs(file_obj)

    @_explained
    async def open(self, path: bytes, pflags: int, attrs: SFTPAttrs) -> object:
        key = await self._key_of(path)
        writing = pflags & asyncssh.FXF_WRITE
        self._count_open()
        try:
            return await self._receive(key, pflags) if writing else _Download(await in_thread(self._folder.open, key))
        except Exception:
            self._open_files -= 1
            raise

    @_explained
    async def fstat(self, file_obj: object) -> SFTPAttrs:
        if isinstance(file_obj, Receiver):
            return attributes_of(file_obj)
        assert isinstance(file_obj, _Download)
        return attributes_of(await in_thread(os.fstat, file_obj.file))

    @_explained
    async def read(self, file_obj: object, offset: int, size: int) -> bytes:
        if not isinstance(file_obj, _Download):
            raise PermissionError(errno.EACCES, "The file is open for writing.")
        return await in_thread(os.pread, file_obj.file, min(size, 2**22), offset)

    @_explained
    async def write(self, file_obj: object, offset: int, data: bytes) -> int:
        if not isinstance(file_obj, Receiver):
            raise PermissionError(errno.EACCES, "The file is open for reading.")
        await file_obj.write(offset, data)
        return len(data)

    async def fsync(self, file_obj: object) -> None:
        """The close does that."""

    @_explained
    async def close(self, file_obj: object) -> None:
        self._open_files -= 1
        if isinstance(file_obj, _Download):
            return await in_thread(os.close, file_obj.file)
        assert isinstance(file_obj, Receiver)
        self._uploads.discard(file_obj)
        try:
            received = None if self.has_ended else await file_obj.finish()
        finally:
            await file_obj.release()
        if received and received.digests:  # any other is announced by the watcher, which reads it for its checksum
            await self._announcements.begin(received.entry, received.digests)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Give the uploader a reason that is theirs to know. OpenSSH shows it only if it is also on standard error."""
        try:
            yield
        except asyncssh.SFTPError:
            raise
        except Missing:
            raise asyncssh.SFTPNoSuchFile("No such file or folder.") from None
        except Exception as error:
            if isinstance(error, BadUpload) or (isinstance(error, OSError) and error.strerror):
                complaint = printable(getattr(error, "strerror", str(error)))
            else:
                log.warning("a request failed", error=error, exc_info=not isinstance(error, Outage))
                complaint = "The inbox cannot be used just now. Try again later, and resume the upload."
            if self.has_ended:  # nobody is left to tell
                return
            is_routine = isinstance(error, FileExistsError)  # as when a client makes sure of a folder
            if complaint != self._last_complaint and not is_routine and not self.channel.is_closing():
                self.channel.write_stderr(f"{complaint}\r\n".encode())
                self._last_complaint = complaint
            refusal = (
                asyncssh.SFTPPermissionDenied
                if isinstance(error, BadUpload | PermissionError)
                else asyncssh.SFTPFailure
            )
            raise refusal(complaint) from None

    async def _key_of(self, path: bytes) -> str:
        key = self._folder.key_of(path)
        return key if key.isascii() else await in_thread(self._folder.as_spelt, key)

    def _count_open(self) -> None:
        if self._open_files >= _MOST_OPEN_FILES:
            raise OSError(errno.EMFILE, f"A session may have {_MOST_OPEN_FILES} files and folders open.")
        self._open_files += 1

    async def _receive(self, key: str, flags: int) -> Receiver:
        size = 0
        try:
            found = await in_thread(self._folder.stat, key)
            if stat.S_ISDIR(found.st_mode) or flags & asyncssh.FXF_EXCL:
                raise FileExistsError(errno.EEXIST, "The name is taken.")
            size = 0 if flags & asyncssh.FXF_TRUNC else found.st_size
        except Missing:
            if not flags & asyncssh.FXF_CREAT:
                raise
        upload = Receiver(self._folder, self._quota, key, size, appending=bool(flags & asyncssh.FXF_APPEND))
        self._uploads.add(upload)
        return upload
