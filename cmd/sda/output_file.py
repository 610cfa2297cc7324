import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sda_common.errors import SdaError


@contextmanager
def whole_file(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """A file that appears whole and durably at the block's end, or not at all."""
    if not path.parent.is_dir():
        raise SdaError(f"The folder {path.parent} does not exist.")
    if os.path.lexists(path) and not overwrite:
        raise SdaError(f"{path} exists already, and is not overwritten.")
    if path.exists() and not path.is_file():
        raise SdaError(f"{path} is not a regular file.")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".sda-") as folder:
        with (partial := Path(folder) / "partial").open("wb") as file:
            yield file
            file.flush()
            os.fsync(file)
        if not overwrite:
            path.touch(exist_ok=False)  # the name may have been taken meanwhile
        partial.replace(path)


def write_private(path: Path, text: str) -> None:
    """The file appears whole, and only its owner can read it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, fresh = tempfile.mkstemp(dir=path.parent, prefix=".")
    with open(descriptor, "w") as file:
        file.write(text)
    os.replace(fresh, path)
