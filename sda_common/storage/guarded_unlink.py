"""Deleting a file only if it is still the expected one, in a folder that others write to.

A look followed by an unlink would delete a file that lands between the two. So the file is first moved aside, where
nobody else can replace it, and is looked at there. If it is the wrong one, it is put back.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress


def unlink_if(folder: int, name: str, is_expected: Callable[[os.stat_result], bool]) -> bool:
    """Say whether the file was the expected one, and is gone. This takes no room, so it works on a full volume."""
    aside = _name_aside(name)
    put_back(folder, name)
    try:
        os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
        if not is_expected(os.stat(aside, dir_fd=folder, follow_symlinks=False)):
            return False
        os.unlink(aside, dir_fd=folder)
        return True
    finally:
        put_back(folder, name)


def put_back(folder: int, name: str) -> None:
    """Give a file that has been moved aside its name again, unless its uploader has replaced it since."""
    aside = _name_aside(name)
    with suppress(FileNotFoundError):
        try:
            with suppress(FileExistsError):
                os.link(aside, name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        except PermissionError:  # Linux lets nobody link another user's file. It looks for a taken name before that.
            os.rename(aside, name, src_dir_fd=folder, dst_dir_fd=folder)
        else:
            os.unlink(aside, dir_fd=folder)
        os.fsync(folder)


def _name_aside(name: str) -> str:
    return f".sda-deleting-{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}"
