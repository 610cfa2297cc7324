"""Which file a message means. A message names only a path, and a path may have had several uploads."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sda_common.central.messages import Accession, Cancel, Checksums, Ingest, Uploaded
from sda_common.errors import UploadProblem
from sda_common.files.records import File
from sda_common.states import Canceller, State


@dataclass(frozen=True)
class Context:
    """What is known beside the message."""

    inbox_version: str | None = None
    """Of what the inbox holds at the path now, if anything."""
    received_at: datetime | None = None
    journal_id: int | None = None


def files_meant_by(
    message: Uploaded | Ingest | Cancel | Accession, at_path: Sequence[File], context: Context
) -> list[File]:
    """`at_path` has the newest file first. Only an accession can mean several, if they have the same content."""
    match message:
        case Uploaded():
            return [file for file in at_path if _is_that_upload(file, message.encrypted_checksums, context)][:1]
        case Ingest():
            return _to_ingest(message.encrypted_checksums, at_path, context)[:1]
        case Cancel():
            return _to_cancel(message.encrypted_checksums, at_path, context)[:1]
        case Accession():
            return [file for file in at_path if _takes(file, message)]


def _is_that_upload(file: File, checksums: Checksums, context: Context) -> bool:
    """An upload already has a file if its trigger came first, or if the same bytes were uploaded before."""
    has_that_version = file.inbox_version == context.inbox_version
    if file.state == State.CANCELLED:
        return False
    if file.state == State.REJECTED or file.encrypted.sha256 is None:
        return has_that_version
    return file.encrypted.sha256 == checksums.sha256 or (file.state == State.SUBMITTED and has_that_version)


def _to_ingest(checksums: Checksums, at_path: Sequence[File], context: Context) -> list[File]:
    """None of them, if the trigger is about a new upload."""
    candidates = [file for file in at_path if file.state != State.CANCELLED or _was_cancelled_since(file, context)]
    for file in candidates:
        if file.state != State.REJECTED and checksums.confirms(file.encrypted):
            return [file]
        if file.state == State.UPLOADED and not checksums:  # it is all that Central EGA has been told of
            return [file]

    def is_unchanged(file: File) -> bool:
        """When the inbox holds nothing, there is no newer upload for the trigger to mean."""
        return file.inbox_version == context.inbox_version or (context.inbox_version is None and file is at_path[0])

    unchanged = filter(is_unchanged, candidates)
    return [file for file in unchanged if file.state == State.UPLOADED or _asks_the_same(checksums, file)]


def _was_cancelled_since(file: File, context: Context) -> bool:
    """A trigger that was still waiting when an operator cancelled its file must not bring the upload back."""
    received_at = context.received_at
    return file.cancelled_by == Canceller.OPERATOR and received_at is not None and file.state_since > received_at


def _asks_the_same(checksums: Checksums, file: File) -> bool:
    """After a mismatch, only the very same checksums ask for the same answer."""
    if file.error_code == UploadProblem.CHECKSUM_MISMATCH.code:
        return checksums == Checksums(sha256=file.announced_sha256, md5=file.announced_md5)
    return not checksums.contradicts(file.encrypted)


def _to_cancel(checksums: Checksums, at_path: Sequence[File], context: Context) -> list[File]:
    """The upload that was submitted last comes first, even if it is cancelled: a repeat must not reach an older one."""

    def was_triggered_later(file: File) -> bool:
        """This happens if the cancel has been a dead letter."""
        return bool(file.trigger_id and context.journal_id and file.trigger_id > context.journal_id)

    fitting = [file for file in at_path if not checksums.contradicts(file.encrypted)]
    fitting.sort(key=lambda file: (checksums.confirms(file.encrypted), file.trigger_id or 0), reverse=True)
    return [] if any(map(was_triggered_later, fitting[:1])) else fitting


def _takes(file: File, accession: Accession) -> bool:
    has_it = file.state == State.READY and file.accession_id == accession.accession_id
    return (has_it or file.state == State.VERIFIED) and accession.decrypted_checksums.confirms(file.decrypted)
