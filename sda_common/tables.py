"""Text files and tables as Windows and spreadsheets save and open them."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from sda_common.errors import SdaError, printable

_SEPARATORS = ",;\t|"
_LONGEST_LINE = 2**16
_MOST_TITLE_ROWS = 1000


def text_of(data: bytes) -> io.TextIOWrapper:
    """It is UTF-8, or UTF-16 as PowerShell and Excel write it. Reading anything else raises UnicodeError."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data))


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn the errors of reading a table or JSON into a sentence for whoever has saved it."""
    try:
        yield
    except UnicodeError:
        raise SdaError(f"The {what} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError, csv.Error) as error:
        raise SdaError(f"The {what} cannot be read: {error}") from None


def lines_of(data: bytes) -> Iterator[str]:
    text = text_of(data)
    while line := text.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise ValueError(f"a line is longer than the limit of {_LONGEST_LINE:,} characters")
        yield line


def heading(text: str) -> str:
    """`File Path`, `file_path` and `filepath` are one column."""
    return re.sub(r"[\s_-]", "", text).casefold()


def rows_of(data: bytes, *columns: str) -> Iterator[dict[str, str]] | None:
    """The rows below the first one that names the columns, by their headings. None if no row does."""
    for separator in _SEPARATORS:
        rows = _rows(data, separator)
        for cells in islice(rows, _MOST_TITLE_ROWS):
            if set(map(heading, columns)) <= set(headings := [heading(cell) for cell in cells]):
                return (dict(zip(headings, row, strict=False)) for row in rows)
    return None


def with_slashes(path: str) -> str:
    """A path as Windows writes it, as it is everywhere else."""
    return path.replace("\\", "/")


def as_text(cell: str) -> str:
    """With an apostrophe in front if a spreadsheet could take it for a formula, a number or a date."""
    is_safe = cell[:1].isalnum() and not re.fullmatch(r"[\d\s.,:/eE+%-]+", cell)
    return printable(cell if is_safe else f"'{cell}")


def _rows(data: bytes, separator: str) -> Iterator[list[str]]:
    for row in csv.reader(lines_of(data), delimiter=separator, skipinitialspace=True):
        if any(cells := [cell.strip() for cell in row]):
            yield cells
