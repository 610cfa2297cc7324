"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer

from sda_common.errors import ERROR_CODES
from sda_common.states import State


class StorageKind(StrEnum):
    POSIX = "posix"
    S3 = "s3"


class Central(StrEnum):
    """Who plays Central EGA for the local node."""

    STAND_IN = "stand-in"
    WAITING = "waiting"
    NONE = "none"
    STANDALONE = "standalone"


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")]
Reference = Annotated[
    str, typer.Argument(metavar="REF", help="A UUID, an accession ID, a correlation ID or USER/PATH.")
]
InState = Annotated[State | None, typer.Option("--state", case_sensitive=False, help="Only files in this state.")]
OfUser = Annotated[
    str | None,
    typer.Option("--user", help="Only this user's, in any letter case. To list things, a part of the name will do."),
]
InPath = Annotated[
    str | None, typer.Option("--path", help="Only those whose USER/PATH holds this text, in any letter case.")
]
WithError = Annotated[
    str | None, typer.Option("--error", autocompletion=lambda: ERROR_CODES, help="Only files with this error code.")
]
DatasetId = Annotated[str, typer.Argument(metavar="DATASET", help="A dataset's accession ID.")]
Limit = Annotated[int | None, typer.Option(min=1, max=10**9, help="At most this many.")]
Offset = Annotated[int, typer.Option(min=0, max=10**9, help="Skip this many.")]

PAGE_SIZE = 50


def page_size(limit: int | None, json: bool) -> int | None:
    """A table shows one page unless told otherwise. JSON is whole, since scripts act on it."""
    return limit or (None if json else PAGE_SIZE)
