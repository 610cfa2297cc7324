"""A file's row, and reading it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from functools import partial
from uuid import UUID, uuid4

from asyncpg import Record

from sda_common.central.messages import Checksums, Completed, Error, Message, Verified
from sda_common.database.connection import Database, Sql
from sda_common.errors import SdaError
from sda_common.states import Canceller, Condition, State
from sda_common.storage.bodies import Body


@dataclass(frozen=True, kw_only=True)
class File:
    id: UUID = field(default_factory=uuid4)
    created_at: datetime = field(default_factory=partial(datetime.now, UTC))
    username: str
    filepath: str
    inbox_path: str
    inbox_version: str | None
    trigger_id: int | None = None
    """The journal entry of its latest trigger."""
    correlation_id: str
    state: State
    state_since: datetime = field(default_factory=partial(datetime.now, UTC))
    """As it was read: the database sets it."""
    error_code: str | None = None
    reason: str | None = None
    cancelled_by: Canceller | None = None
    announced_sha256: str | None
    announced_md5: str | None = None
    size: int | None
    encrypted_sha256: str | None = None
    body_size: int | None = None
    body_sha256: str | None = None
    body_seal: str | None = None
    repairs: int = 0
    """How often it has been archived again before it was ready. Tasks of the kind `repair` do not count."""
    decrypted_size: int | None = None
    decrypted_sha256: str | None = None
    decrypted_md5: str | None = None
    findings: str | None = None
    """As JSON."""
    accession_id: str | None = None
    may_have_accession: bool = False
    """It may have had an accession ID that this database, a restored one, has forgotten."""
    erased_at: datetime | None = None
    imported_from: str | None = None
    archive_copy: Condition = Condition.GOOD
    """The best condition among its copies in the archive. The database keeps this and the next up to date."""
    backup_copy: Condition | None = None
    checked_at: datetime | None = None
    check_failed_at: datetime | None = None
    decrypt_fault: str | None = None
    inbox_cleared: bool = False

    @classmethod
    def of(cls, row: Record) -> "File":
        """A row of COLUMNS. Going round the constructor takes a third of the time, and every task needs this."""
        file = object.__new__(cls)
        vars(file).update(row.items(), state=State(row["state"]))
        return file

    def with_columns(self, columns: Mapping[str, object]) -> "File":
        changed = object.__new__(File)
        vars(changed).update(vars(self), **columns)
        return changed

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

    @property
    def is_unproven(self) -> bool:
        """Whether it has been imported, and verify has yet to decrypt it."""
        return self.is_preserved and self.body_seal is None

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


_FIELDS = [each.name for each in fields(File)]
COLUMNS = ", ".join(f"files.{name}" for name in _FIELDS)
"""Named, since `*` would break an old replica's prepared statements when a migration adds a column."""

IS_PRESERVED = "accession_id IS NOT NULL AND body_sha256 IS NOT NULL"
"""As File.is_preserved."""

IS_PROTECTED = "(erased_at IS NULL AND (accession_id IS NOT NULL OR may_have_accession))"
"""As File.is_protected."""

IS_UNPROVEN = f"{IS_PRESERVED} AND body_seal IS NULL"
IS_PROVEN = f"{IS_PRESERVED} AND body_seal IS NOT NULL"
ERASED_IDS = f"""
    SELECT accession_id FROM files AS erased WHERE erased_at IS NOT NULL AND accession_id IS NOT NULL
    AND NOT EXISTS (SELECT FROM files WHERE accession_id = erased.accession_id AND {IS_PRESERVED})
"""
"""The accession IDs whose every file has been erased. No dataset has them, whatever its mapping says."""
IS_IN_THE_INBOX = """EXISTS (
    SELECT FROM inbox_entries WHERE inbox_path = files.inbox_path AND sha256 IN (encrypted_sha256, announced_sha256)
)"""
IS_SUPERSEDED = f"""NOT {IS_IN_THE_INBOX} AND EXISTS (
    SELECT FROM files AS newer WHERE newer.inbox_path = files.inbox_path AND newer.created_at > files.created_at
)"""
_NEEDS_ITS_UPLOAD = f"(state IN ('submitted', 'archived', 'verified', 'failed') OR {IS_PROTECTED})"
FILE_OF_UPLOAD = f"""
    (
        SELECT id, state, error_code, reason, accession_id, inbox_cleared, {_NEEDS_ITS_UPLOAD} AS needs_it FROM files
        WHERE inbox_path = upload.inbox_path AND (
            inbox_version = upload.version
            OR (coalesce(encrypted_sha256, announced_sha256) <> upload.sha256) IS NOT TRUE
        ) ORDER BY needs_it DESC, created_at DESC LIMIT 1
    ) UNION ALL (
        SELECT id, state, error_code, reason, accession_id, inbox_cleared, true FROM files
        WHERE username = upload.username AND encrypted_sha256 = upload.sha256 AND {_NEEDS_ITS_UPLOAD}
    ) LIMIT 1
"""
"""SQL for the file that a row named `upload` belongs to, and whether that file still needs it.

An unknown checksum counts as a match. If no file at the path matches, the upload may have been renamed since its
trigger, so its user's other files are searched by checksum.
"""


async def get(sql: Sql, file_id: UUID, *, lock: bool = False) -> File | None:
    row = await sql.fetchrow(f"SELECT {COLUMNS} FROM files WHERE id = $1 {'FOR NO KEY UPDATE' * lock}", file_id)
    return File.of(row) if row else None


async def by_id(sql: Sql, file_ids: Collection[UUID]) -> dict[UUID, File]:
    return {
        row["id"]: File.of(row) for row in await sql.fetch(f"SELECT {COLUMNS} FROM files WHERE id = ANY($1)", file_ids)
    }


async def lock_path(sql: Sql, inbox_path: str) -> list[File]:
    """The files that were uploaded to a path, newest first. None changes or joins them until the commit."""
    query = f"SELECT {COLUMNS} FROM lock_path($1) AS files ORDER BY created_at DESC"
    return [File.of(row) for row in await sql.fetch(query, inbox_path)]


async def at_paths(sql: Sql, inbox_paths: Collection[str]) -> dict[str, list[File]]:
    """Each path's files, newest first."""
    found: dict[str, list[File]] = {path: [] for path in inbox_paths}
    query = f"SELECT {COLUMNS} FROM files WHERE inbox_path = ANY($1) ORDER BY created_at DESC"
    for row in await sql.fetch(query, inbox_paths):
        found[row["inbox_path"]].append(File.of(row))
    return found


async def header_of(database: Database, file: File) -> bytes | None:
    rows = await database.look_up("SELECT file_id, header FROM headers WHERE file_id = ANY($1)", file.id)
    return rows[0]["header"] if rows else None


async def datasets_of(sql: Sql, file: File) -> list[str]:
    query = "SELECT dataset_id FROM dataset_files WHERE accession_id = $1 ORDER BY dataset_id"
    return [dataset_id for (dataset_id,) in await sql.fetch(query, file.accession_id)]
