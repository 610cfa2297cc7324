"""Finding the files that an uploader has named, and what each is to be called in the inbox."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from unicodedata import normalize

from sda.uploader.encryption import is_encrypted
from sda_common.central.messages import MAX_FILE_SIZE, is_path
from sda_common.crypt4gh.segments import PLAIN_SEGMENT_SIZE, SEGMENT_SIZE
from sda_common.errors import SdaError, UploadProblem
from sda_common.formats.end_marker import EndMarker

_LARGEST_PLAINTEXT = MAX_FILE_SIZE // SEGMENT_SIZE * PLAIN_SEGMENT_SIZE - PLAIN_SEGMENT_SIZE
_END_SIZE = 2**17


@dataclass(frozen=True, slots=True)
class LocalFile:
    path: str
    filepath: str
    """In the inbox."""
    size: int
    stamp: str
    """Stays the same for as long as nobody touches the file."""
    is_encrypted: bool


@dataclass(frozen=True, slots=True)
class Failure:
    path: str
    reason: str


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def find(paths: Sequence[Path], folder: str) -> tuple[list[LocalFile], list[Failure]]:
    """`folder` is the one in the inbox that they go to. Links are followed."""
    inside = PurePosixPath(folder.strip("/"))
    if ".." in inside.parts:
        raise SdaError("The folder has to be inside your inbox.")
    failures, by_name = [], defaultdict[str, dict[str, LocalFile]](dict)
    for found in (found for path in paths for found in _walk(path, inside / _name_of(path), frozenset())):
        if isinstance(found, Failure):
            failures.append(found)
        else:
            by_name[found.filepath][found.stamp] = found  # the same file may have been named twice
    for filepath, files in by_name.items():
        if len(files) > 1:
            reason = f"Several files would be called {filepath} in the inbox. Name only one, or use --to."
            failures += [Failure(file.path, reason) for file in files.values()]
    return [file for files in by_name.values() if len(files) == 1 for file in files.values()], failures


def require_whole(file: BinaryIO, size: int) -> None:
    """Raises if its two ends show that it was cut short, as the node would find once it had all of it."""
    inspector = EndMarker("")
    inspector.feed(memoryview(file.read(_END_SIZE)))
    file.seek(max(size - _END_SIZE, file.tell()))
    inspector.feed(memoryview(file.read(_END_SIZE)))
    for finding in inspector.findings():
        raise SdaError(finding.text)


def _name_of(path: Path) -> PurePosixPath:
    """A path below the working folder is kept whole. Of any other, the last name is."""
    is_below = not path.anchor and ".." not in path.parts
    return PurePosixPath(path.as_posix() if is_below else Path(os.path.abspath(path)).name)


def _walk(path: Path, name: PurePosixPath, above: frozenset[tuple[int, int]]) -> Iterator[LocalFile | Failure]:
    try:
        status = path.stat()
        if not stat.S_ISDIR(status.st_mode):
            yield _local_file(path, name, status)
        elif (folder := (status.st_dev, status.st_ino)) not in above:  # or it is a link to a folder that we are in
            for child in sorted(os.listdir(path)):
                yield from _walk(path / child, name / child, above | {folder})
    except OSError as error:
        yield Failure(str(path), f"It cannot be read: {error.strerror}.")


def _local_file(path: Path, name: PurePosixPath, status: os.stat_result) -> LocalFile | Failure:
    if not stat.S_ISREG(status.st_mode):
        return Failure(str(path), "It is not a regular file.")
    with path.open("rb", buffering=0) as file:
        encrypted = is_encrypted(file.read(64))
    filepath = normalize("NFC", str(name) if encrypted else f"{str(name).removesuffix('.c4gh')}.c4gh")
    if not is_path(filepath):
        return Failure(str(path), "Its path is not UTF-8, or is longer than 1,024 bytes. Rename it.")
    if status.st_size > (MAX_FILE_SIZE if encrypted else _LARGEST_PLAINTEXT):
        return Failure(str(path), UploadProblem.TOO_LARGE.sentence)
    return LocalFile(str(path), filepath, status.st_size, stamp_of(status), encrypted)
