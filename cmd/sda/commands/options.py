"""Options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer


class StorageKind(StrEnum):
    POSIX = "posix"
    S3 = "s3"


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Reference = Annotated[
    str, typer.Argument(metavar="REF", help="A UUID, an accession ID, a correlation ID or USER/PATH.")
]
