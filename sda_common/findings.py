"""What an inspector has to say of a file's content. docs/developer/inspectors.md tells how to write one."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Protocol

MOST_FINDINGS, LONGEST_TEXT = 20, 500
"""Of one inspector, for one file."""


@dataclass(frozen=True)
class Finding:
    code: str
    text: str
    """Is stored, and shown to the uploader. It must hold nothing of the content."""
    level: Literal["info", "warning", "error"] = "warning"
    """An error rejects the file."""


class Inspector(Protocol):
    """One is made for each file, and is given the path that its uploader chose."""

    def feed(self, plaintext: memoryview) -> None:
        """The next bytes. The buffer is used again afterwards, so copy what is to be kept."""

    def findings(self) -> Iterable[Finding]: ...


def findings_in(stored: str | None) -> list[Finding]:
    return [Finding(**each) for each in json.loads(stored or "[]")]


def as_stored(findings: Iterable[Finding]) -> str:
    return json.dumps([vars(finding) for finding in findings])
