"""The ways in which work can go wrong, and whose problem each one is."""

import re
from enum import Enum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class Problem(Enum):
    """What went wrong, in a sentence, and what the operator does about it. Its name is its stable code."""

    def __init__(self, sentence: str, remedy: str) -> None:
        self.sentence = sentence
        self.remedy = remedy

    @property
    def code(self) -> str:
        return self.name.lower()


_UPLOADER_ACTS = "None: the uploader has been told."


class UploadProblem(Problem):
    """The uploader's to fix. The sentence goes to Central EGA, which shows it to them."""

    NOT_FOUND = (
        "The file is not in your inbox. Check its name, or upload it again.",
        "If the file is there, compare SDA_LAYOUT_STYLE and SDA_LAYOUT_PREFIX with the inbox's folders.",
    )
    NOT_A_FILE = (
        "The path is a folder, a link or a special file. Upload the file itself.",
        _UPLOADER_ACTS,
    )
    EMPTY = ("The file is empty. Upload it again.", _UPLOADER_ACTS)
    TOO_LARGE = ("The file is larger than the limit of 5 TiB. Split it and upload the parts.", _UPLOADER_ACTS)
    NOT_CRYPT4GH = (
        "This is not a Crypt4GH file. Encrypt it with this node's public key and upload it again.",
        "The inbox may now hold unencrypted data. Ask the uploader to remove it.",
    )
    WRONG_KEY = (
        "The file is not encrypted for this node's key. Encrypt it with this node's public key and upload it again.",
        "If it is a key that the node has retired, add it to SDA_PRIVATE_KEYS again and run `sda files retry`.",
    )
    HEADER_INCOMPLETE = ("The header is incomplete: the upload was cut short. Upload the file again.", _UPLOADER_ACTS)
    HEADER_TOO_LARGE = (
        "The header is too large: the limits are 4 MiB and 1,024 packets. Encrypt the file again and upload it.",
        _UPLOADER_ACTS,
    )
    HEADER_INVALID = (
        "The header is invalid. Encrypt the file again with a current Crypt4GH tool and upload it.",
        _UPLOADER_ACTS,
    )
    SEGMENT_DAMAGED = (
        "A segment is damaged or cut short. Check that your copy decrypts, then upload it again.",
        _UPLOADER_ACTS,
    )
    CHECKSUM_MISMATCH = (
        "The file differs from the announced checksum. Upload it again and submit it once the upload has ended.",
        _UPLOADER_ACTS,
    )
    CHANGED = (
        "The file changed after it was submitted. Submit it again once the upload has ended.",
        _UPLOADER_ACTS,
    )
    FAULTY_CONTENT = (
        "The file decrypts, but its content is faulty.",
        "To accept such files, add the finding's code to SDA_INSPECT_WARN_ONLY and run `sda files retry`.",
    )
    BAD_BUNDLE = ("The bundle cannot be unpacked, and has been left in your inbox.", _UPLOADER_ACTS)
    UNREADABLE = (
        "The node cannot read or unpack the file. Submit it again later, or contact the helpdesk.",
        "The log of the inbox daemon has the error.",
    )
    NOT_FETCHED = (
        "The file could not be fetched from the partner. The next run tries again.",
        "If it goes on failing, take the reason up with the partner.",
    )
    BAD_REQUEST = (
        "The node could not use the request for this file. Check the file's name, or contact the helpdesk.",
        "Read the parked message. If it is well formed, take it up with Central EGA's helpdesk.",
    )


class NodeProblem(Problem):
    """The operator's to fix. Central EGA is told nothing."""

    INVALID_MESSAGE = (
        "The message is invalid.",
        "Read the message. If Central EGA sent it, take it up with their helpdesk.",
    )
    ATTEMPTS_EXHAUSTED = ("Every attempt failed.", "Fix the cause that the reason names, then run `sda files retry`.")
    KILLS_WORKER = (
        "The worker died each time it ran the task.",
        "Look for an out-of-memory kill or a crash in the daemon's log, fix it, then run `sda files retry`.",
    )
    KEY_MISSING = (
        "None of the keys in SDA_PRIVATE_KEYS opens the stored header.",
        "Give verify the same SDA_PRIVATE_KEYS as ingest, then run `sda files retry`.",
    )
    ARCHIVE_DAMAGED = (
        "The archived body differs from what ingest wrote.",
        "Check the archive's storage and that the upload is still in the inbox, then run `sda files retry`.",
    )
    UPLOAD_GONE = (
        "The archived body is damaged, and the inbox no longer has the upload.",
        "Check the archive's storage. Run `sda files cancel`, and ask for a new upload.",
    )
    UPLOAD_DAMAGED = (
        "The upload no longer has the checksum that it was announced with, though nobody has written to it.",
        "Check the inbox's storage. Run `sda files cancel`, and ask for a new upload.",
    )
    HEADER_LOST = (
        "The upload is gone, and the archive has a body for it that this database has no header for.",
        "Merge a newer catalog with `sda catalog restore`. If none has the file, run `sda files cancel`, and ask for "
        "a new upload.",
    )
    NOT_STORED = (
        "The collector could not write the file to the inbox.",
        "Fix what the reason names. The source's next run tries again.",
    )
    ACCESSION_MISMATCH = (
        "The accession's checksums are not those of the file.",
        "Ask Central EGA's helpdesk which content the ID was issued for.",
    )
    ACCESSION_SECOND = (
        "The file already has another accession ID.",
        "Ask Central EGA's helpdesk why a second ID was issued.",
    )
    ACCESSION_UNKNOWN = (
        "The accession names a path at which the node has had no file for a day.",
        "Ask Central EGA's helpdesk which file was meant.",
    )
    ACCESSION_TAKEN = (
        "The accession ID already belongs to other content.",
        "Ask Central EGA's helpdesk for a new ID for this file.",
    )


NOT_THE_UPLOADERS_FAULT = "The node has a problem with this file. Its operators can see it, and you need do nothing."
ERROR_CODES = [problem.code for problem in (*UploadProblem, *NodeProblem)]


class SdaError(Exception):
    """An error whose text says all that a person needs, so it is shown without a traceback."""


class SettingError(SdaError):
    def __init__(self, setting: str, complaint: str) -> None:
        super().__init__(f"{setting}: {complaint}")


class Fault(SdaError):
    """A problem that trying again will not cure."""

    def __init__(self, problem: Problem, detail: str = "") -> None:
        super().__init__(f"{problem.sentence} ({detail})" if detail else problem.sentence)
        self.problem = problem


class BadUpload(Fault):
    """The upload is bad: the file is rejected and the uploader is told."""


class NodeFault(Fault):
    """The node cannot go on: the task becomes a dead letter, and a file that was waiting for it is failed."""


class BadMessage(Fault):
    """The message is wrong: it becomes a dead letter and the file stays as it is."""


class Outage(SdaError):
    """A server or a storage is away. Work waits for it, and no attempt is used up."""


class Misconfigured(Outage, SettingError):
    """An outage that points at a setting. It stops a daemon that is starting; one that has worked waits."""


class Postponed(SdaError):
    """The task cannot be done yet. It falls due again later, and no attempt is used up."""

    def __init__(
        self, reason: str, at_most_seconds: float = 60, code: str | None = None, at_least_seconds: float = 0.25
    ) -> None:
        """The wait grows with the task's age, between the two limits. `sda stuck` shows some codes as causes."""
        super().__init__(reason)
        self.code = code
        self.at_most_seconds = at_most_seconds
        self.at_least_seconds = at_least_seconds


class DatabaseIsOlder(Postponed):
    """The database has been restored, and does not know of all that the storages hold."""

    def __init__(self, evidence: str = "") -> None:
        reason = "The database is older than the archive." + (f" {evidence}" if evidence else "")
        super().__init__(reason, at_most_seconds=3600, code="database_older")


class NotAccepted(SdaError):
    """An OpenID provider does not vouch for a login."""


class TokenExpired(NotAccepted):
    pass


class LeaseLost(SdaError):
    """Another worker has taken the task over, or its file has been moved on. This worker may change nothing more."""


def describe(error: BaseException) -> str:
    """One printable line about an error, fit for a log or a database column."""
    if isinstance(error, TimeoutError) and not error.args:
        return "no answer in time"
    text = str(error) if isinstance(error, SdaError) else f"{type(error).__name__}: {error}".removesuffix(": ")
    return printable(text[:2000])


def complaint(error: "ValidationError") -> str:
    """What is wrong with a message or a document, without quoting it."""
    first = error.errors(include_input=False)[0]
    return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")]))


def printable(text: str) -> str:
    """Spell out control characters and lone surrogates, which a terminal would obey and PostgreSQL refuse."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def is_storable(text: str) -> bool:
    """PostgreSQL's text can hold neither NUL nor a lone surrogate."""
    return not re.search("[\0\ud800-\udfff]", text)
