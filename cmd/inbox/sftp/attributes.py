"""What a client is told of a file, and of the room that it has. Owners and modes on the disk are not its concern."""

import os
import stat
import time

from asyncssh import SFTPAttrs, SFTPVFSAttrs

from inbox.sftp.receiver import Receiver

_BLOCK_SIZE = 4096
_PLENTY_OF_FILES = 2**31


def attributes_of(file: os.stat_result | Receiver) -> SFTPAttrs:
    if isinstance(file, Receiver):
        is_folder, size, modified = False, file.apparent_size, time.time() if file.modified is None else file.modified
    else:
        is_folder, size, modified = stat.S_ISDIR(file.st_mode), file.st_size, file.st_mtime
    mode = stat.S_IFDIR | 0o700 if is_folder else stat.S_IFREG | 0o600
    seconds = min(max(int(modified), 0), 2**32 - 1)
    return SFTPAttrs(size=size, permissions=mode, nlink=1, atime=seconds, mtime=seconds)


def space_of(used: int, free: int) -> SFTPVFSAttrs:
    return SFTPVFSAttrs(
        bsize=_BLOCK_SIZE,
        frsize=_BLOCK_SIZE,
        blocks=(used + free) // _BLOCK_SIZE,
        bfree=free // _BLOCK_SIZE,
        bavail=free // _BLOCK_SIZE,
        files=_PLENTY_OF_FILES,
        ffree=_PLENTY_OF_FILES,
        favail=_PLENTY_OF_FILES,
        namemax=255,
    )
