"""A mounted folder: whether it is there, and how to reach a name in it without following a link."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sda_common.errors import Misconfigured, Outage, describe
from sda_common.storage.base import IDENTITY, OWN_FOLDER, Missing, NotAFile, require_identity
from sda_common.storage.settings import StorageSettings

LOST_AND_FOUND = "lost+found"

_OF_THE_VOLUME = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ENOTCONN, errno.EHOSTDOWN, errno.ETIMEDOUT}
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_MARK_SIZE = 64


class Volume:
    def __init__(self, settings: StorageSettings) -> None:
        self.identity: str | None = None
        """What the volume must carry to count as mounted. None for a partner's folder."""
        self.root = Path(settings.location)
        self._setting = settings.variable("location")
        self._reserve = settings.reserve_mib * 2**20

    def check(self, writing: bool = False) -> None:
        with self._reaching(), self.mounted():
            if writing:
                self.require_room(0)
                if not os.access(self.root / OWN_FOLDER, os.W_OK):
                    raise Outage(f"{self.root} cannot be written to")

    def room(self) -> int:
        with self._reaching():
            return max(shutil.disk_usage(self.root).free - self._reserve, 0)

    def require_room(self, size: int) -> None:
        if (free := shutil.disk_usage(self.root).free) < size + self._reserve:
            raise Outage(f"{self.root} is full: {size + self._reserve:,} bytes are needed and {free:,} are free")

    @contextmanager
    def mounted(self) -> Iterator[int]:
        root = os.open(self.root, _FOLDER)
        try:
            if self.identity is not None:
                require_identity(str(self.root), self.identity, _read_mark(root, IDENTITY))
            yield root
        finally:
            os.close(root)

    def read_mark(self, name: str) -> str | None:
        with self._reaching(), ExitStack() as stack:
            root = os.open(self.root, _FOLDER)
            stack.callback(os.close, root)
            return _read_mark(root, name)

    def write_mark(self, name: str, text: str) -> None:
        """Overwrite the mark in place, which works on a full volume. It is too short to be written by halves."""
        with self.folder_of(f"{OWN_FOLDER}/{name}", create=True) as (folder, _), ExitStack() as stack:
            mark = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666, dir_fd=folder)
            stack.callback(os.close, mark)
            os.write(mark, f"{text:{_MARK_SIZE - 1}}\n".encode())
            os.fsync(mark)
            os.fsync(folder)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError) as error:
            raise Misconfigured(self._setting, f"{self.root} is not a folder") from error
        except OSError as error:
            raise Outage(f"{self.root}: {describe(error)}") from error

    @contextmanager
    def watching_for_outage(self) -> Iterator[None]:
        """Tell an error of the whole volume from an error of one file."""
        try:
            yield
        except OSError as error:
            if error.errno in _OF_THE_VOLUME:
                raise Outage(f"{self.root}: {error.strerror}") from error
            self.check()
            raise

    @contextmanager
    def folder_of(self, key: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """Walk down to a key's folder one name at a time, so that a link swapped in meanwhile leads nowhere."""
        *parents, name = parts = key.split("/")
        if {"", ".", ".."} & set(parts):
            raise NotAFile(f"{key} is not a plain path")
        with ExitStack() as stack:
            with self.watching_for_outage():
                folder = stack.enter_context(self.mounted())
            try:
                with self.watching_for_outage():
                    for parent in parents:
                        if create:
                            with suppress(FileExistsError):
                                os.mkdir(parent, dir_fd=folder)
                                os.fsync(folder)
                        folder = os.open(parent, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
                        stack.callback(os.close, folder)
                    yield folder, name
            except OSError as error:
                if not create and error.errno in (errno.ENOENT, errno.ENAMETOOLONG):
                    raise Missing(f"{key} does not exist") from error
                if not create and error.errno in (errno.ENOTDIR, errno.ELOOP):
                    raise NotAFile(f"{key} leads through a link or a file") from error
                raise


def _read_mark(root: int, name: str) -> str | None:
    try:
        mark = os.open(f"{OWN_FOLDER}/{name}", os.O_RDONLY, dir_fd=root)
    except FileNotFoundError:
        return None
    try:
        return os.read(mark, _MARK_SIZE).decode(errors="replace").strip() or None
    finally:
        os.close(mark)
