"""A file's one status, as people see it on every page and in the command, and whose turn it is.

It is the file's state, except where the state alone would mislead.
"""

from enum import Enum, StrEnum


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


OF_FILES = [each.word for each in Status if each not in (Status.UNFINISHED, Status.PENDING, Status.UNPACKED)]

NEWER = """(
    SELECT newer.id FROM files AS newer
    WHERE newer.inbox_path = files.inbox_path AND newer.created_at > files.created_at
    ORDER BY newer.created_at DESC LIMIT 1
)"""
"""SQL for the newest upload at a file's path, unless that is the file itself."""

AWAITS_PRECHECK = "EXISTS (SELECT FROM tasks WHERE tasks.file_id = files.id AND kind = 'precheck' AND status = 'open')"

STATUS = f"""CASE
    WHEN files.state = 'uploaded' AND files.error_code IS NOT NULL THEN 'refused'
    WHEN files.state = 'uploaded' AND upload_key_id IS NULL AND {AWAITS_PRECHECK} THEN 'checking'
    WHEN files.state IN ('rejected', 'cancelled') AND accession_id IS NULL AND {NEWER} IS NOT NULL THEN 'replaced'
    ELSE files.state::text
END"""
"""SQL for the word of a file's status."""

_STATES_BEHIND = {"refused": ["uploaded"], "checking": ["uploaded"], "replaced": ["rejected", "cancelled"]}


def states_behind(word: str) -> list[str]:
    """The states in which a file can have the status, by which an index finds it."""
    return _STATES_BEHIND.get(word, [word])


def described(word: str, reason: str | None) -> dict[str, object]:
    """The fields `status`, `turn` and `summary`. A reason says more than the usual sentence, while it still holds."""
    status = Status[word.upper()]
    has_a_reason = status in (Status.REFUSED, Status.REJECTED, Status.FAILED, Status.CANCELLED)
    return {"status": word, "turn": status.turn, "summary": reason if reason and has_a_reason else status.sentence}
