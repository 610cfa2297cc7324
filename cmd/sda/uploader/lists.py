"""Lists of files to submit, as people have them."""

import json
import posixpath
import re
from typing import Any

from sda.uploader import checksum_lists
from sda.uploader.checksum_lists import Listed
from sda_common import tables

_SUM_COLUMNS = ("sha256", "md5", "sha256sum", "md5sum", "checksum", "hash")
# A table has a column `filepath`, or another column of paths beside one of checksums, as from PowerShell's Export-Csv.
_COLUMNS = [("filepath",), *((path, each) for path in ("path", "filename", "file") for each in _SUM_COLUMNS)]
_ON_A_DRIVE = re.compile(r"[A-Za-z]:/")


def submission_in(data: bytes) -> dict[str, Any]:
    """From JSON, a table, the output of a checksum tool, or a path on each line."""
    with tables.reading("list"):
        text = tables.text_of(data).read()
        if re.match(r'\s*(\{|\[\s*["{\]])', text):
            given = json.loads(text)
            return given if isinstance(given, dict) else {"files": given}
        in_table = None if "\0" in text else _in_table(data)  # sha256sum --zero writes one long line
        files = list(checksum_lists.files_in(text)) if in_table is None else in_table
    return {"files": _without_drives(files)}


def _in_table(data: bytes) -> list[Listed] | None:
    for columns in _COLUMNS:
        if (rows := tables.rows_of(data, *columns)) is not None:
            return [_in_row(row, columns[0]) for row in rows]
    return None


def _in_row(row: dict[str, str], path_column: str) -> Listed:
    file = {"filepath": tables.with_slashes(row.get(path_column, ""))}
    for kind in ("sha256", "md5"):
        if checksum := row.get(kind) or row.get(f"{kind}sum"):
            file[kind] = checksum
    if len(file) == 1 and (checksum := row.get("checksum") or row.get("hash")):
        file |= checksum_lists.by_kind(checksum, row.get("algorithm"))
    return file


def _without_drives(files: list[Listed]) -> list[Listed]:
    """PowerShell gives whole paths. They are taken from the folder that holds them all."""
    whole = [file for file in files if _ON_A_DRIVE.match(file["filepath"])]
    folder = posixpath.commonpath([posixpath.dirname(file["filepath"]) for file in whole] or [""])
    for file in whole:
        file["filepath"] = file["filepath"].removeprefix(f"{folder}/")
    return files
