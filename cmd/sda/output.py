"""Printing for people and for scripts. Whatever an uploader wrote is shown as text, never obeyed."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import Enum
from typing import TypeVar
from uuid import UUID

from pydantic_core import to_jsonable_python
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sda_common.errors import SdaError, printable

T = TypeVar("T")

console = Console(highlight=False, markup=False, emoji=False)
if not console.is_terminal:
    console.width = 10_000  # a pipe gets whole lines

_WIDE = 120
_SECONDS_BETWEEN_LINES = 5
_COLOURS = {
    **dict.fromkeys(["ready", "good", "released", "ok", "removed"], "green"),
    **dict.fromkeys(
        ["rejected", "refused", "unfinished", "temporary", "stray", "full", "pending", "beyond reach"], "yellow"
    ),
    **dict.fromkeys(["failed", "damaged", "missing", "failing", "invalid", "away", "unreadable"], "red"),
    **dict.fromkeys(["cancelled", "replaced", "deprecated", "disabled"], "dim"),
}


def report(value: T, as_json: bool, show: Callable[[T], object], page: tuple[int | None, int] = (None, 0)) -> None:
    """`page` is the limit and offset that a list was fetched with."""
    if as_json:
        return print_json(value)
    show(value)
    if isinstance(value, list):
        hint_at_more(value, *page)


def hint_at_more(shown: Sized, limit: int | None, offset: int) -> None:
    if len(shown) == limit:
        say(f"There may be more: add --offset {offset + len(shown)}, or raise --limit.", "dim")


@contextmanager
def long_progress(what: str, *, in_bytes: bool = False) -> Iterator[Callable[[int, int], None]]:
    """For work that may take days. Without a terminal, it prints a line at the start and then one now and then."""
    due = 0.0

    def print_a_line(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
            print(f"{what}: {done / max(total, 1):.0%}", file=sys.stderr, flush=True)

    with progress(what, in_bytes=in_bytes) as show:
        yield show if sys.stderr.isatty() else print_a_line


@contextmanager
def progress(what: str, *, in_bytes: bool = False) -> Iterator[Callable[..., None]]:
    """A bar on a terminal, apart from the command's output. It takes what is done, the total, and maybe a new label."""
    from rich.markup import escape
    from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

    aside = Console(stderr=True)
    sizes = [DownloadColumn(), TransferSpeedColumn()] if in_bytes else []
    with Progress(
        *Progress.get_default_columns(),
        *sizes,
        console=aside,
        transient=True,
        disable=not aside.is_terminal,
        redirect_stdout=console.is_terminal,
    ) as bars:
        bar = bars.add_task(escape(what), total=None)
        yield lambda done, total, label=what: bars.update(
            bar, completed=done, total=total or None, description=escape(label)
        )


def confirm(question: str, yes: bool) -> None:
    """Raise unless the user has given --yes, or types yes now."""
    if yes:
        return
    print(f"{printable(question)} Type yes to go on: ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise SdaError("Nothing was done. To go on without being asked, add --yes.")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=to_jsonable_python))


def say(line: str, style: str = "") -> None:
    console.print(Text(printable(line), style), soft_wrap=True)


def tinted(state: str) -> Text:
    return Text(printable(state), _COLOURS.get(state, "cyan"))


def cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, Enum):
        return tinted(str(value))
    if isinstance(value, datetime):
        return Text(value.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%SZ"))
    if isinstance(value, bool):
        return Text("yes" if value else "no")
    if isinstance(value, int):
        return Text(f"{value:,}")
    return Text("" if value is None else printable(str(value)))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        made.add_column(heading, overflow="fold")
    for row in rows:
        made.add_row(*map(cell, row))
        for column, value in zip(made.columns, row, strict=True):
            column.no_wrap |= isinstance(value, UUID | Enum)  # an ID has to stay whole to be copied
    return made


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]], if_empty: str) -> None:
    """On a terminal where a column of IDs would leave little room for the rest, each row gets lines of its own."""
    if not rows:
        say(if_empty)
    elif console.width >= _WIDE or not any(isinstance(value, UUID) for value in rows[0]):
        console.print(table(headings, rows))
    else:
        for row in rows:
            console.print(facts(dict(zip(headings, row, strict=True))), "")


def facts(values: Mapping[str, object]) -> Table:
    made = Table.grid(padding=(0, 2))
    made.add_column(style="bold", no_wrap=True)
    made.add_column(overflow="fold")
    for name, value in values.items():
        if value is not None:
            made.add_row(name, cell(value))
    return made
