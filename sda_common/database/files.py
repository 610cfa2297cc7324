"""A file's row, and the changes to it that several daemons make. The database guards the moves and logs them."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any
from uuid import UUID

from asyncpg import Record

from sda_common.database import outbox, turns
from sda_common.database.connection import Sql
from sda_common.errors import Fault, Obsolete, Rejection, SdaError
from sda_common.messaging.messages import Archived, Checksums, Completed, Discard, Error, Message, Rearchive, Verified
from sda_common.states import Condition, State
from sda_common.storage.bodies import Body


@dataclass(frozen=True)
class File:
    id: UUID
    created_at: datetime
    username: str
    filepath: str
    inbox_path: str
    inbox_version: str | None
    trigger_id: int | None
    correlation_id: str
    state: State
    state_since: datetime
    """As it was read: the database sets it."""
    error_code: str | None
    reason: str | None
    announced_sha256: str | None
    announced_md5: str | None
    size: int | None
    encrypted_sha256: str | None
    body_size: int | None
    body_sha256: str | None
    body_seal: str | None
    repairs: int
    decrypted_size: int | None
    decrypted_sha256: str | None
    decrypted_md5: str | None
    findings: str | None
    """As JSON."""
    accession_id: str | None
    may_have_accession: bool
    """It may have had an accession ID that this database, a restored one, has forgotten."""
    erased_at: datetime | None
    archive_copy: Condition
    """The best condition among its copies in the archive. The database keeps this and the next up to date."""
    backup_copy: Condition | None
    checked_at: datetime | None
    check_failed_at: datetime | None
    decrypt_fault: str | None
    inbox_cleared: bool
    claim_id: UUID | None
    claim_expires: datetime | None
    claim_progress: int | None

    @classmethod
    def of(cls, row: Record) -> "File":
        values = {name: row[name] for name in _FIELDS}
        values["state"] = State(row["state"])
        return cls(**values)

    @property
    def encrypted(self) -> Checksums:
        """What the whole upload is known, or has been announced, to hash to."""
        return Checksums(sha256=self.encrypted_sha256 or self.announced_sha256, md5=self.announced_md5)

    @property
    def decrypted(self) -> Checksums:
        return Checksums(sha256=self.decrypted_sha256, md5=self.decrypted_md5)

    @property
    def body(self) -> Body:
        if self.body_size is None or self.body_sha256 is None:
            raise SdaError(f"The file is {self.state}, and has no body in the archive.")
        return Body(self.body_size, self.body_sha256)

    @property
    def is_protected(self) -> bool:
        """Whether its body and header stay, whatever its state, until an operator erases it."""
        return (self.accession_id is not None or self.may_have_accession) and self.erased_at is None

    @property
    def is_preserved(self) -> bool:
        """Whether it is ready, or is cancelled and can be brought back. Such files have their copies checked."""
        return self.accession_id is not None and self.body_sha256 is not None

    def answer(self) -> Message | None:
        """What Central EGA is told of a file in this state."""
        user, filepath = self.username, self.filepath
        if self.state == State.VERIFIED:
            return Verified(
                user=user, filepath=filepath, encrypted_checksums=self.encrypted, decrypted_checksums=self.decrypted
            )
        if self.state == State.READY and self.accession_id:
            return Completed(
                user=user, filepath=filepath, accession_id=self.accession_id, decrypted_checksums=self.decrypted
            )
        if self.state == State.REJECTED and self.reason:
            return Error(user=user, filepath=filepath, reason=self.reason, encrypted_checksums=self.encrypted or None)
        return None


_FIELDS = [field.name for field in fields(File)]
COLUMNS = ", ".join(f"files.{name}" for name in _FIELDS)
"""Named, since `*` would break an old replica's prepared statements when a migration adds a column."""

IS_PRESERVED = "accession_id IS NOT NULL AND body_sha256 IS NOT NULL"
"""As File.is_preserved."""

MESSAGES_OF_FILE = """(file_id = $1 OR journal_id = ANY (ARRAY(
    SELECT id FROM journal WHERE file_id = $1
    UNION ALL  -- Central EGA's messages for its path that no daemon has tied to a file yet
    SELECT journal.id FROM journal JOIN files USING (inbox_path) WHERE files.id = $1 AND file_id IS NULL AND NOT applied
)))"""
"""Picks the outbox rows of the file $1."""

IS_OPEN_ORDER = "EXISTS (SELECT FROM journal WHERE id = journal_id AND type IN ('ingest', 'cancel') AND NOT applied)"
"""Of an outbox row. Until ingest has applied it, nobody knows which of its path's files it is about."""

BY_AN_OPERATOR = "An operator cancelled the file."

_CLOSE_DEAD_LETTERS = f"""
    UPDATE outbox SET status = 'handled' WHERE status = 'dead' AND {MESSAGES_OF_FILE} AND NOT {IS_OPEN_ORDER}
"""
_GIVE_UP_COPIES = "UPDATE copies SET unwanted = true WHERE file_id = $1"


class InDataset(SdaError):
    """The file cannot be cancelled."""


async def get(sql: Sql, file_id: UUID, *, lock: bool = False) -> File | None:
    row = await sql.fetchrow(f"SELECT {COLUMNS} FROM files WHERE id = $1 {'FOR NO KEY UPDATE' * lock}", file_id)
    return File.of(row) if row else None


async def lock_path(sql: Sql, inbox_path: str) -> list[File]:
    """The files that were uploaded to a path, newest first. None changes or joins them until the commit."""
    query = f"SELECT {COLUMNS} FROM lock_path($1) AS files ORDER BY created_at DESC"
    return [File.of(row) for row in await sql.fetch(query, inbox_path)]


async def create(sql: Sql, **columns: object) -> File:
    places = ", ".join(f"${number}" for number in range(1, len(columns) + 1))
    query = f"INSERT INTO files ({', '.join(columns)}) VALUES ({places}) RETURNING {COLUMNS}"
    [row] = await sql.fetch(query, *columns.values())
    return File.of(row)


async def update(sql: Sql, file: File, **columns: Any) -> File:
    """Change a file whose row the transaction has locked."""
    await sql.execute(f"UPDATE files SET {assignments(columns, 2)} WHERE id = $1", file.id, *columns.values())
    return replace(file, **columns)


async def move(sql: Sql, file: File, state: State, why: Fault | str | None = None, /, **columns: Any) -> File:
    """Move a file to another state and send that state's message, in one statement.

    Raises Obsolete unless the file still has the state and the claim that it was read with.
    """
    columns |= {"state": state, "error_code": why.problem.code if isinstance(why, Fault) else None}
    columns["reason"] = why and str(why)
    moved = replace(file, **{name: value for name, value in columns.items() if name in _FIELDS})
    message = Archived(file_id=file.id) if state == State.ARCHIVED else moved.answer()
    query = f"""
        WITH moved AS (
            UPDATE files SET {assignments(columns, 7)}
            WHERE id = $4 AND state = $5 AND claim_id IS NOT DISTINCT FROM $6 RETURNING id, correlation_id
        ), sent AS (
            INSERT INTO outbox (routing_key, body, sender, file_id, correlation_id)
            SELECT $1, $2, {outbox.SENDER}, id, correlation_id FROM moved WHERE $1::text IS NOT NULL
        )
        SELECT true FROM moved
    """
    if not await sql.fetchval(
        query, *outbox.columns_of(message), file.id, file.state, file.claim_id, *columns.values()
    ):
        raise Obsolete("the file has moved on")
    return moved


async def resubmit(sql: Sql, file: File, why: Fault | None = None, /, **columns: Any) -> File:
    """Have a file archived once more, with no trigger from Central EGA."""
    moved = await move(sql, file, State.SUBMITTED, why, **columns)
    await prompt(sql, moved)
    return moved


async def prompt(sql: Sql, file: File) -> None:
    """Send the message that sets off the next step for a submitted, archived or verified file."""
    kind = Rearchive if file.state == State.SUBMITTED else Archived
    await outbox.send(sql, file.answer() or kind(file_id=file.id), file.correlation_id, file_id=file.id)


def assignments(columns: Iterable[str], first: int) -> str:
    return ", ".join(f"{name} = ${number}" for number, name in enumerate(columns, first))


async def answer(sql: Sql, file: File, correlation_id: str) -> None:
    if message := file.answer():
        await outbox.send(sql, message, correlation_id, file_id=file.id)


async def reject(sql: Sql, file: File, rejection: Rejection) -> None:
    await discard_body(sql, file)
    await move(sql, file, State.REJECTED, rejection)


async def cancel(sql: Sql, file: File, why: str, correlation_id: str, journal_id: int | None = None) -> File:
    """`journal_id` is of Central EGA's message, if it is theirs. A worker notices at its claim's next renewal."""
    if file.state == State.READY:
        await require_no_dataset(sql, file, journal_id)
    if file.body_sha256 or file.state not in (State.UPLOADED, State.REJECTED):
        await discard_body(sql, file)
    await sql.execute(_CLOSE_DEAD_LETTERS, file.id)
    return await move(sql, file, State.CANCELLED, why, correlation_id=correlation_id)


async def require_no_dataset(sql: Sql, file: File, journal_id: int | None = None) -> None:
    if datasets := await datasets_of(sql, file):
        raise InDataset(f"it is in the dataset {', '.join(datasets)}")
    if file.accession_id and (datasets := await turns.datasets_awaiting(sql, journal_id, file.accession_id)):
        raise InDataset(f"Central EGA has mapped it to the dataset {', '.join(datasets)}")


async def discard_body(sql: Sql, file: File) -> None:
    """Have the file's copies and its header removed, unless they are protected."""
    if not file.is_protected:
        await sql.execute(_GIVE_UP_COPIES, file.id)
        await outbox.send(sql, Discard(file_id=file.id), file.correlation_id, file_id=file.id)


async def note(sql: Sql, file_id: UUID, event: str, detail: str | None, correlation_id: str | None) -> None:
    """Log something that happened to a file without changing its state."""
    query = "INSERT INTO events (file_id, event, detail, correlation_id) VALUES ($1, $2, $3, $4)"
    await sql.execute(query, file_id, event, detail, correlation_id)


async def header_of(sql: Sql, file: File) -> bytes | None:
    header: bytes | None = await sql.fetchval("SELECT header FROM headers WHERE file_id = $1", file.id)
    return header


async def drop_header(sql: Sql, file: File) -> None:
    await sql.execute("DELETE FROM headers WHERE file_id = $1", file.id)


async def datasets_of(sql: Sql, file: File) -> list[str]:
    query = "SELECT dataset_id FROM dataset_files WHERE accession_id = $1 ORDER BY dataset_id"
    return [dataset_id for (dataset_id,) in await sql.fetch(query, file.accession_id)]
