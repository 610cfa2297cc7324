"""Tables as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator

_SEPARATORS = ",;\t"


def heading(text: str) -> str:
    """`File Path`, `file_path` and `filepath` are one column."""
    return re.sub(r"[\s_-]", "", text).casefold()


def rows_of(text: str, *columns: str) -> list[dict[str, str]] | None:
    """The rows below the first one that names the columns, by their headings. None if no row does."""
    for separator in _SEPARATORS:
        rows = _rows(text, separator)
        for cells in rows:
            if set(map(heading, columns)) <= set(headings := [heading(cell) for cell in cells]):
                return [dict(zip(headings, row, strict=False)) for row in rows]
    return None


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True):
        if any(cells := [cell.strip() for cell in row]):
            yield cells
