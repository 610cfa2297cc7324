"""One user's folder. Every method blocks, and none follows a link.

An upload lies in a hidden folder beside its place until it is closed, so that nothing takes it for finished. Its user
sees it under its own name, which is how clients resume.
"""

import errno
import fcntl
import os
import posixpath
import stat
from contextlib import ExitStack, suppress

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from sda_common.central.messages import is_path
from sda_common.storage.base import Entry, Missing
from sda_common.storage.layout import UNFINISHED, InboxLayout
from sda_common.storage.posix import entry_of
from sda_common.storage.spellings import spellings
from sda_common.storage.volume import Volume

_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK
# Another upload may just have finished, and have taken the empty hidden folder away.
_again_if_swept = retry(retry=retry_if_exception_type(FileNotFoundError), stop=stop_after_attempt(5), reraise=True)


class Folder:
    def __init__(self, volume: Volume, layout: InboxLayout, user: str) -> None:
        self._volume = volume
        self._root = layout.folder_of(user)
        self._unswept: str | None = None

    def key_of(self, path: bytes) -> str:
        filepath = absolute(path).decode(errors="surrogateescape").lstrip("/")
        if filepath and not is_path(filepath):
            raise OSError(errno.EINVAL, "A path must be UTF-8, and have at most 1,024 bytes.")
        if UNFINISHED in filepath.split("/"):
            raise PermissionError(errno.EACCES, f"The name {UNFINISHED} is reserved.")
        return f"{self._root}/{filepath}".rstrip("/")

    def as_spelt(self, key: str) -> str:
        """The key, with each name spelt as it is on the disk if it is there already."""
        spelt = ""
        for name in key.split("/"):
            candidates = [spelt + each for each in (name, *spellings(name))]
            existing = (each for each in candidates if any(map(self._exists, self._versions(each))))
            spelt = next(existing, spelt + name) + "/"
        return spelt.removesuffix("/")

    def create(self) -> None:
        with self._volume.folder_of(f"{self._root}/a", create=True):
            pass

    def stat(self, key: str) -> os.stat_result:
        for each in self._versions(key):
            with suppress(Missing), self._volume.folder_of(each) as (folder, name):
                if _is_plain(found := os.stat(name, dir_fd=folder, follow_symlinks=False)):
                    return found
        raise Missing(key)

    def listing(self, key: str) -> dict[str, os.stat_result]:
        found = self._children(key)
        if found.pop(UNFINISHED, None):
            with suppress(Missing):
                found |= self._children(f"{key}/{UNFINISHED}")
        return found

    def open(self, key: str) -> int:
        """For reading."""
        for each in self._versions(key):
            with suppress(Missing), self._volume.folder_of(each) as (folder, name):
                entry_of(each, os.stat(name, dir_fd=folder, follow_symlinks=False))
                return os.open(name, os.O_RDONLY | _SAFELY, dir_fd=folder)
        raise Missing(key)

    @_again_if_swept
    def begin(self, key: str, keep: int) -> int:
        """Open an unfinished upload, with the first `keep` bytes of what was there."""
        with self._volume.folder_of(hidden := _hidden(key), create=True) as (folder, name), ExitStack() as stack:
            if keep and not self._exists(hidden):
                self._move(key, hidden)
            stack.callback(os.close, file := os.open(name, os.O_RDWR | os.O_CREAT | _SAFELY, 0o666, dir_fd=folder))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OSError(errno.EBUSY, "Another connection is writing this file. Try again in a minute.") from None
            self._require_same(hidden, file)  # the holder of the lock may have finished it meanwhile
            if os.fstat(file).st_size < keep:
                raise OSError(errno.EBUSY, "The file has changed since it was opened. Try again.")
            os.ftruncate(file, keep)
            os.lseek(file, keep, os.SEEK_SET)
            stack.pop_all()
            return file

    def truncate(self, key: str, size: int) -> None:
        """What is left is an unfinished upload."""
        os.close(self.begin(key, size))

    def finish(self, key: str, file: int) -> Entry:
        try:
            os.fsync(file)
            self._require_same(_hidden(key), file)
            self._move(_hidden(key), key)
        except Exception:
            if not self._is(key, file):
                os.ftruncate(file, os.fstat(file).st_size - 1)  # so that it can be resumed
            raise
        # The next upload most likely goes to the same folder, and making the hidden one anew would take it a while.
        if self._unswept != posixpath.dirname(key):
            self.sweep_up()
        self._unswept = posixpath.dirname(key)
        return entry_of(key, os.fstat(file))

    def sweep_up(self) -> None:
        """Remove the hidden folder that the last finished upload has left empty."""
        if key := self._unswept:
            self._sweep(key)

    def touch(self, key: str, modified: int) -> tuple[Entry, Entry]:
        """Set a finished file's time, and return it as it was and as it is."""
        with self._volume.folder_of(key) as (folder, name):
            before = entry_of(key, os.stat(name, dir_fd=folder, follow_symlinks=False))
            os.utime(name, (modified, modified), dir_fd=folder, follow_symlinks=False)
            return before, entry_of(key, os.stat(name, dir_fd=folder, follow_symlinks=False))

    def abandon(self, key: str) -> None:
        self._unlink(_hidden(key))

    def abandon_if_empty(self, key: str) -> None:
        if self._exists(_hidden(key)) and not self.stat(key).st_size:
            self.abandon(key)

    def remove(self, key: str) -> None:
        self.stat(key)
        for each in self._versions(key):
            self._unlink(each)

    def make_folder(self, key: str) -> None:
        with self._volume.folder_of(key) as (folder, name):
            os.mkdir(name, dir_fd=folder)
            os.fsync(folder)

    def remove_folder(self, key: str) -> None:
        self._require_inside(key)
        self._sweep(key)
        with self._volume.folder_of(key) as (folder, name):
            os.rmdir(name, dir_fd=folder)

    def rename(self, old: str, new: str, *, replace: bool) -> None:
        self._require_inside(old, new)
        if not replace and old != new and any(map(self._exists, self._versions(new))):
            raise FileExistsError(errno.EEXIST, "The new name is taken.")
        self.stat(old)
        self.sweep_up()  # or it could move with its folder, or keep another from being replaced
        if old == new:
            return
        if self._exists(old):
            self._move(old, new)
            self.abandon(new)
        if self._exists(_hidden(old)):
            self._move(_hidden(old), _hidden(new))
            self._sweep(posixpath.dirname(old))

    def require_room(self, size: int) -> None:
        self._volume.require_room(size)

    def _versions(self, key: str) -> list[str]:
        return [key] if "/" not in key else [_hidden(key), key]

    def _require_inside(self, *keys: str) -> None:
        if any("/" not in key for key in keys):
            raise PermissionError(errno.EACCES, "Your own folder stays where it is.")

    def _require_same(self, key: str, file: int) -> None:
        if not self._is(key, file):
            raise FileNotFoundError(errno.ENOENT, "The file was renamed or removed while it was written.")

    def _is(self, key: str, file: int) -> bool:
        with suppress(Missing), self._volume.folder_of(key) as (folder, name):
            return os.path.samestat(os.fstat(file), os.stat(name, dir_fd=folder, follow_symlinks=False))
        return False

    def _exists(self, key: str) -> bool:
        with suppress(Missing), self._volume.folder_of(key) as (folder, name):
            return bool(os.stat(name, dir_fd=folder, follow_symlinks=False))
        return False

    def _children(self, key: str) -> dict[str, os.stat_result]:
        found = {}
        with self._volume.folder_of(f"{key}/a") as (folder, _), os.scandir(folder) as children:
            for child in children:
                with suppress(FileNotFoundError):
                    if _is_plain(status := child.stat(follow_symlinks=False)):
                        found[child.name] = status
        return found

    def _move(self, old: str, new: str) -> None:
        with (
            self._volume.folder_of(old) as (old_folder, old_name),
            self._volume.folder_of(new, create=True) as (new_folder, new_name),
        ):
            os.rename(old_name, new_name, src_dir_fd=old_folder, dst_dir_fd=new_folder)
            os.fsync(new_folder)

    def _unlink(self, key: str) -> None:
        with suppress(Missing), self._volume.folder_of(key) as (folder, name):
            os.unlink(name, dir_fd=folder)
        self._sweep(posixpath.dirname(key).removesuffix(f"/{UNFINISHED}"))

    def _sweep(self, key: str) -> None:
        with suppress(Missing, OSError), self._volume.folder_of(f"{key}/{UNFINISHED}") as (folder, name):
            os.rmdir(name, dir_fd=folder)


def absolute(path: bytes) -> bytes:
    """A path as its user sees it, whose root is their own folder."""
    return posixpath.normpath(b"/" + path.lstrip(b"/"))


def _hidden(key: str) -> str:
    folder, name = posixpath.split(key)
    return f"{folder}/{UNFINISHED}/{name}"


def _is_plain(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
