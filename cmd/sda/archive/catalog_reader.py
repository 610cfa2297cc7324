"""Reading a catalog's lines, and finding the newest catalog in their storage."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from sda_common.database.connection import own_file_errors
from sda_common.errors import SdaError, complaint
from sda_common.preservation.catalog import VERSION, End, Line, names_in
from sda_common.storage.base import Storage

_LINE: TypeAdapter[Line] = TypeAdapter(Line)


def read(path: Path) -> Iterator[Line]:
    """Raises unless the lines begin with a start, and end with the checksum of what came before."""
    sha256, started, ended = hashlib.sha256(), False, False
    with own_file_errors(), path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(map(str.strip, file), 1):
            if not text:
                continue
            if not started:
                _require_known_format(path, text)
            try:
                line = _LINE.validate_json(text)
            except ValidationError as error:
                raise SdaError(f"{path} is damaged in line {number}: {complaint(error)}") from None
            if ended or (isinstance(line, End) and line.sha256 != sha256.hexdigest()):
                raise SdaError(f"{path} has been damaged or edited: it does not match its own checksum.")
            sha256.update(f"{text}\n".encode())
            started, ended = True, isinstance(line, End)
            yield line
    if not ended:
        raise SdaError(f"{path} is cut short: its last line is missing.")


def newest_name(storage: Storage) -> str | None:
    return max(names_in(storage), default=None)


def download(storage: Storage, name: str, folder: Path) -> Path:
    with storage.open(name) as stored, (folder / name).open("wb") as file:
        file.writelines(stored.chunks())
    return folder / name


def _require_known_format(path: Path, first_line: str) -> None:
    try:
        start = json.loads(first_line)
    except ValueError:
        start = None
    match start:
        case {"type": "fega-sda-catalog", "version": version} if version not in range(1, VERSION + 1):
            raise SdaError(f"{path} has format version {version}, and this release reads versions 1 to {VERSION}.")
        case {"type": "fega-sda-catalog"}:
            return
    raise SdaError(f"{path} is not a catalog.")
