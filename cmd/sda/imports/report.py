"""What an import has found. There may be a million findings, so each is passed on at once and only counted."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from pydantic import BaseModel

from sda.imports.old_system import OldFile


class Kind(StrEnum):
    ON_ITS_WAY = "on_its_way"
    """The only kind that is no fault."""
    NO_BODY = "no_body"
    WRONG_SIZE = "wrong_size"
    NO_CHECKSUM = "no_checksum"
    BAD_HEADER = "bad_header"
    CONFLICT = "conflict"
    WITHDRAWN = "withdrawn"


class Finding(BaseModel):
    kind: Kind
    accession_id: str | None
    name: str
    detail: str


class Summary(BaseModel):
    system: str
    dry_run: bool
    files: int = 0
    """Those that are new to the node, as are the bytes, the second copies and the datasets."""
    bytes: int = 0
    second_copies: int = 0
    datasets: int = 0
    changed_datasets: int = 0
    known_files: int = 0
    erased_files: int = 0
    """Those that the node has erased, and that therefore stay out."""
    on_their_way: int = 0
    problems: int = 0


@dataclass(frozen=True)
class Report:
    summary: Summary
    tell: Callable[[Finding], object]

    def add(self, finding: Finding) -> None:
        if finding.kind == Kind.ON_ITS_WAY:
            self.summary.on_their_way += 1
        else:
            self.summary.problems += 1
        self.tell(finding)

    def about(self, file: OldFile, kind: Kind, detail: str) -> None:
        self.add(Finding(kind=kind, accession_id=file.accession_id, name=file.name, detail=detail))
