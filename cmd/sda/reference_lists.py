"""Lists of files that operators give to a command: another command's JSON, a table, or one file on each line."""

import json
import re
from collections.abc import Iterator

from sda_common import tables
from sda_common.errors import SdaError

_FILE_COLUMNS = ("file", "ref", "reference", "fileid", "id", "filepath", "path")
_ID_COLUMNS = ("accessionid", "accession")
_PAIR = re.compile(r"""(?P<quote>"?)(?P<file>.+?)(?P=quote)[\s,;|]+"?(?P<id>[^\s,;|"]+)"?[\s,;|]*""")


def references_in(data: bytes) -> list[str]:
    """A table may also name its files by their accession IDs."""
    return [reference for reference, _ in _read(data, with_ids=False)]


def accessions_in(data: bytes) -> list[tuple[str, str]]:
    """Each file with the ID that it is to get."""
    return _read(data, with_ids=True)


def is_json(data: bytes) -> bool:
    return bool(re.match(rb"[\xef\xbb\xbf\xff\xfe\0\s]*[\[{]", data))


def _read(data: bytes, *, with_ids: bool) -> list[tuple[str, str]]:
    with tables.reading("list"):
        if not is_json(data):
            return list(_in_table(data, with_ids) or _on_lines(data, with_ids))
        listed = json.loads(data)
    try:
        return [(str(file["id"]), "") for file in (listed if isinstance(listed, list) else [listed]) if file["id"]]
    except (TypeError, KeyError):
        raise SdaError("The JSON is no list of files, such as that of `sda files list --json`.") from None


def _in_table(data: bytes, with_ids: bool) -> Iterator[tuple[str, str]] | None:
    if with_ids:
        candidates = [(file, new_id) for file in _FILE_COLUMNS for new_id in (*_ID_COLUMNS, "id") if file != new_id]
    else:
        candidates = [(file, file) for file in (*_FILE_COLUMNS, *_ID_COLUMNS)]
    for file, new_id in candidates:
        if (rows := tables.rows_of(data, file, new_id)) is not None:
            return ((_reference_in(row, file), row.get(new_id, "")) for row in rows)
    return None


def _reference_in(row: dict[str, str], column: str) -> str:
    """A column of paths may have one of users beside it."""
    has_a_user = column in ("filepath", "path") and row.get("user")
    return f"{row['user']}/{row.get(column, '').lstrip('/')}" if has_a_user else row.get(column, "")


def _on_lines(data: bytes, with_ids: bool) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(tables.lines_of(data), 1):
        if not (line := line.strip()).strip(",;|"):
            continue
        if not with_ids:
            yield line.rstrip(",;").strip('"'), ""
        elif pair := _PAIR.fullmatch(line):
            yield pair["file"], pair["id"]
        else:
            raise SdaError(f"Line {number} of the list needs a file and then its ID.")
