from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import structlog

from finalize.backing_up import Backup
from sda_common.database import files, turns
from sda_common.database.connection import Database, Sql
from sda_common.database.files import File
from sda_common.errors import NodeProblem, Obsolete, Postponed, Refusal
from sda_common.messaging.envelope import Envelope
from sda_common.messaging.messages import Accession
from sda_common.states import Condition, State
from sda_common.storage.layout import InboxLayout

log = structlog.get_logger()

_ON_ITS_WAY = (State.SUBMITTED, State.ARCHIVED)
_MAY_YET_MOVE = (State.UPLOADED, State.FAILED)

_RESERVE = "INSERT INTO accessions (id, decrypted_sha256) VALUES ($1, $2) ON CONFLICT (id) DO NOTHING RETURNING true"
_CONTENT_OF = "SELECT decrypted_sha256 FROM accessions WHERE id = $1"
_ORDER_PENDING = "SELECT EXISTS (SELECT FROM journal WHERE inbox_path = $1 AND type = 'ingest' AND NOT applied)"
_IS_OLD = "SELECT received_at < now() - '1 day'::interval FROM journal WHERE id = $1"
_LINK = "UPDATE journal SET file_id = $2 WHERE id = $1"


class _NeedsBackup(Exception):
    """Undoes the transaction, which must not stay open while a body is copied."""

    def __init__(self, file: File) -> None:
        self.file_id = file.id


@dataclass(frozen=True)
class Finalizer:
    database: Database
    layout: InboxLayout
    backup: Backup | None = None

    async def finalize(self, accession: Accession, envelope: Envelope) -> None:
        """Give an accession ID to the verified file whose content it names, and tell Central EGA."""
        path = self.layout.path_of(accession.user, accession.filepath)

        async def apply(sql: Sql) -> Refusal | None:
            meant = await _files_meant_by(sql, accession, path, envelope.journal_id)
            correlation_id = envelope.correlation_id or meant[0].correlation_id
            await sql.execute(_LINK, envelope.journal_id, meant[0].id)
            try:
                for file in meant:
                    await _complete(sql, file, accession, correlation_id)
                    if self.backup and file.state == State.VERIFIED and file.backup_copy != Condition.GOOD:
                        raise _NeedsBackup(file)
            except Refusal as refusal:
                await _show_conflict(sql, file, refusal, correlation_id)
                return refusal
            return None

        if refusal := await self._with_backups(apply, envelope.journal_id):
            raise refusal
        log.info("accession handled", accession_id=accession.accession_id)

    async def _with_backups(
        self, apply: Callable[[Sql], Awaitable[Refusal | None]], journal_id: int | None
    ) -> Refusal | None:
        while True:
            try:
                return await self.database.transact(apply)
            except _NeedsBackup as need:
                assert self.backup
                await self.database.execute(_LINK, journal_id, need.file_id)  # the janitor goes by it
                with suppress(Obsolete):
                    await self.backup.make(need.file_id)


async def _files_meant_by(sql: Sql, accession: Accession, path: str, journal_id: int | None) -> list[File]:
    """A path may have had several uploads. The checksums tell which of them an accession is for."""
    at_path = await files.lock_path(sql, path)
    await turns.after_cancels(sql, journal_id, path)
    same_content = [file for file in at_path if accession.decrypted_checksums.confirms(file.decrypted)]
    if meant := [
        file
        for file in same_content
        if file.state == State.VERIFIED or (file.state == State.READY and file.accession_id == accession.accession_id)
    ]:
        return meant
    if any(file.state in _ON_ITS_WAY for file in at_path) or await sql.fetchval(_ORDER_PENDING, path):
        raise Postponed("the accession is held until its file has been verified")
    proven = [file for file in at_path if file.state in (State.VERIFIED, State.READY)]
    if not at_path and await sql.fetchval(_IS_OLD, journal_id):
        raise Refusal(NodeProblem.ACCESSION_UNKNOWN, accession.accession_id)
    if not at_path or (not proven and any(file.state in _MAY_YET_MOVE for file in at_path)):
        raise Postponed("the accession is held until its file has been ingested", code="trigger_missing")
    return [max(at_path, key=lambda file: (file in same_content, file in proven))]


async def _complete(sql: Sql, file: File, accession: Accession, correlation_id: str) -> None:
    new_id = accession.accession_id
    if file.state not in (State.VERIFIED, State.READY):
        await files.note(sql, file.id, "accession ignored", f"{new_id}: the file is {file.state}", correlation_id)
    elif not accession.decrypted_checksums.confirms(file.decrypted):
        raise Refusal(NodeProblem.ACCESSION_MISMATCH, new_id)
    elif file.accession_id == new_id:
        await files.answer(sql, file, correlation_id)
    elif file.accession_id:
        raise Refusal(NodeProblem.ACCESSION_SECOND, f"it has {file.accession_id}, and was sent {new_id}")
    elif await _reserve(sql, new_id, file):
        spelling = {"username": accession.user, "filepath": accession.filepath}
        await files.move(sql, file, State.READY, accession_id=new_id, correlation_id=correlation_id, **spelling)
    else:
        raise Refusal(NodeProblem.ACCESSION_TAKEN, new_id)


async def _reserve(sql: Sql, accession_id: str, file: File) -> bool:
    """Whether the ID is new, or already stands for the same content."""
    content = file.decrypted_sha256
    return bool(await sql.fetchval(_RESERVE, accession_id, content)) or (
        await sql.fetchval(_CONTENT_OF, accession_id) == content
    )


async def _show_conflict(sql: Sql, file: File, refusal: Refusal, correlation_id: str) -> None:
    await files.note(sql, file.id, "accession refused", str(refusal), correlation_id)
    if file.state == State.VERIFIED:
        await files.update(sql, file, error_code=refusal.problem.code, reason=str(refusal))
