"""Deleting a file only if it is still the expected one, in a folder that others write to.

A look followed by an unlink would delete a file that lands between the two. So the file is first moved aside, where
nobody else can replace it, and is looked at there. If it is the wrong one, it is put back.
"""

import hashlib
import os
import secrets
from collections.abc import Callable
from contextlib import suppress


def unlink_if(folder: int, name: str, is_expected: Callable[[os.stat_result], bool]) -> bool:
    """Say whether the file was the expected one, and is gone."""
    aside = _folder_aside(name)
    moved = f"{aside}/{secrets.token_hex(8)}"
    with suppress(FileExistsError):
        os.mkdir(aside, dir_fd=folder)
    try:
        os.rename(name, moved, src_dir_fd=folder, dst_dir_fd=folder)
        if not is_expected(os.stat(moved, dir_fd=folder, follow_symlinks=False)):
            return False
        os.unlink(moved, dir_fd=folder)
        return True
    finally:
        put_back(folder, name)


def put_back(folder: int, name: str) -> None:
    """Give a file that has been moved aside its name again."""
    aside = _folder_aside(name)
    with suppress(FileNotFoundError):
        descriptor = os.open(aside, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            for moved in os.listdir(descriptor):
                _move_unless_taken(descriptor, moved, folder, name)
        finally:
            os.close(descriptor)
        os.rmdir(aside, dir_fd=folder)
        os.fsync(folder)


def _move_unless_taken(aside: int, moved: str, folder: int, name: str) -> None:
    """If a still newer file has the name by now, its uploader has replaced this one."""
    try:
        with suppress(FileExistsError):
            os.link(moved, name, src_dir_fd=aside, dst_dir_fd=folder, follow_symlinks=False)
    except PermissionError:  # Linux lets nobody link another user's file. It looks for a taken name before that.
        os.rename(moved, name, src_dir_fd=aside, dst_dir_fd=folder)
    else:
        os.unlink(moved, dir_fd=aside)


def _folder_aside(name: str) -> str:
    return f".sda-deleting-{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}"
