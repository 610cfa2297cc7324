"""A file's one status, as people see it on every page and in the command, and whose turn it is.

It is the file's state, except where the state alone would mislead.
"""

from collections.abc import Mapping
from enum import Enum, StrEnum
from typing import Any

from sda_common.standalone import IS_STANDALONE


class Turn(StrEnum):
    UPLOADER = "uploader"
    NODE = "node"
    CENTRAL = "Central EGA"
    OPERATOR = "operator"


class Status(Enum):
    UNFINISHED = Turn.UPLOADER, "Only a part has arrived. If the upload is no longer running, start it again."
    PENDING = Turn.NODE, "The node has yet to look at it."
    CHECKING = Turn.NODE, "The node is checking that it is encrypted for the right key."
    REFUSED = Turn.UPLOADER, "It is not fit to be submitted. Upload it again."
    UPLOADED = Turn.UPLOADER, "Add it to a submission at Central EGA."
    SUBMITTED = Turn.NODE, "The node is archiving it."
    ARCHIVED = Turn.NODE, "The node is checking that it decrypts."
    VERIFIED = Turn.CENTRAL, "It waits for its accession ID."
    READY = None, "It has its accession ID."
    REJECTED = Turn.UPLOADER, "The node cannot take it. Upload it again."
    FAILED = Turn.OPERATOR, "The node has a problem with it."
    CANCELLED = None, "It was withdrawn."
    REPLACED = None, "The path was uploaded again, and the newer upload counts."
    UNPACKED = None, "It was a bundle, and its files follow."

    def __init__(self, turn: Turn | None, sentence: str) -> None:
        self.turn = turn
        self.sentence = sentence

    @property
    def word(self) -> str:
        return self.name.lower()


OF_FILES = [each.word for each in Status if each not in (Status.PENDING, Status.UNPACKED)]
"""Those that a list of files can have."""

THE_ONE_THAT_COUNTS = """
    ORDER BY (state <> 'cancelled' AND inbox_version = (
        SELECT version FROM inbox_entries WHERE inbox_entries.inbox_path = {table}.inbox_path
    )) IS TRUE DESC, created_at DESC LIMIT 1
"""
"""SQL that picks one of a path's files: the newest, unless the inbox has an older one's bytes again."""

NEWER = f"""nullif((
    SELECT id FROM files AS other WHERE other.inbox_path = files.inbox_path {THE_ONE_THAT_COUNTS.format(table="other")}
), files.id)"""
"""SQL for the upload that counts at a file's path, unless that is the file itself."""

MISMATCH = "(SELECT reason FROM job_entries WHERE compared_file_id = files.id ORDER BY id DESC LIMIT 1)"
"""SQL for what was wrong, if the last job that had a checksum for a file has refused it."""

AWAITS_PRECHECK = "EXISTS (SELECT FROM tasks WHERE tasks.file_id = files.id AND kind = 'precheck' AND status = 'open')"

STATUS = f"""CASE
    WHEN files.state = 'uploaded' AND (files.error_code IS NOT NULL OR {MISMATCH} IS NOT NULL) THEN 'refused'
    WHEN files.state = 'uploaded' AND upload_key_id IS NULL AND {AWAITS_PRECHECK} THEN 'checking'
    WHEN files.state IN ('rejected', 'cancelled') AND accession_id IS NULL AND {NEWER} IS NOT NULL THEN 'replaced'
    ELSE files.state::text
END"""
"""SQL for the word of a file's status."""

COLUMNS = f"{STATUS} AS status, {NEWER} AS newer_upload, {MISMATCH} AS mismatch, {IS_STANDALONE} AS is_standalone"
"""What `described` needs."""

_WITHOUT_CENTRAL_EGA = {
    Status.UPLOADED: (Turn.OPERATOR, "It waits for an operator to have it ingested."),
    Status.VERIFIED: (Turn.OPERATOR, Status.VERIFIED.sentence),
}
_STATES_BEHIND = {"refused": ["uploaded"], "checking": ["uploaded"], "replaced": ["rejected", "cancelled"]}


def states_behind(word: str) -> list[str]:
    """The states in which a file can have the status, by which an index finds it."""
    return _STATES_BEHIND.get(word, [word])


def described(row: Mapping[str, Any], reason: str | None) -> dict[str, Any]:
    """The fields `status`, `turn` and `summary`. A reason says more than the usual sentence, while it still holds."""
    status = Status[row["status"].upper()]
    turn, sentence = status.turn, status.sentence
    if row["is_standalone"]:
        turn, sentence = _WITHOUT_CENTRAL_EGA.get(status, (turn, sentence))
    sentences = [sentence]
    if status in (Status.REFUSED, Status.REJECTED, Status.FAILED, Status.CANCELLED):
        sentences = [reason or row["mismatch"] or status.sentence]
    elif status is not Status.REPLACED:
        if status is Status.READY:
            sentences = [f"Its accession ID is {row['accession_id']}."]
        if row["mismatch"]:
            sentences.append("It has been submitted, although it differs from the checksum that a job gave.")
    if row["newer_upload"] and status is not Status.REPLACED:
        sentences.append("The path has been uploaded again since.")
    return {"status": status.word, "turn": turn, "summary": " ".join(sentences)}
