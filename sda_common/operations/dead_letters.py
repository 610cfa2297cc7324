"""Looking at dead letters, and replaying or discarding them."""

from datetime import datetime
from uuid import UUID

from asyncpg import Record
from pydantic import BaseModel

from sda_common.database import files
from sda_common.database.connection import Database, Sql
from sda_common.errors import NodeProblem, SdaError
from sda_common.messaging import queues
from sda_common.operations import action_log, actions
from sda_common.operations.lookup import NotFound
from sda_common.states import State

_SHOWN_BYTES = 65536
_REMEDIES = {problem.code: problem.remedy for problem in NodeProblem}

_SELECT = f"""
    SELECT outbox.id, due_at AS died_at, routing_key AS queue, error_code, reason, attempts, outbox.correlation_id,
        coalesce(outbox.file_id, journal.file_id, (
            SELECT id FROM files
            WHERE type = 'accession' AND inbox_path = journal.inbox_path AND state = 'failed' LIMIT 1
        )) AS file_id, substr(outbox.body, 1, {_SHOWN_BYTES}) AS body
    FROM outbox LEFT JOIN journal ON journal.id = journal_id WHERE status = 'dead'
"""
_LIST = f"{_SELECT} AND ($1::text IS NULL OR routing_key = $1) ORDER BY due_at DESC LIMIT $2 OFFSET $3"
_ONE = f"{_SELECT} AND outbox.id = $1"
_REPLAY = """
    UPDATE outbox SET status = 'unsent', due_at = now(), attempts = 0, error_code = NULL, sender = $2
    WHERE id = $1 AND status = 'dead'
"""
# An order that stayed open in the journal would be applied along with the next one for its path.
_DISCARD = """
    WITH discarded AS (UPDATE outbox SET status = 'handled' WHERE id = $1 AND status = 'dead' RETURNING journal_id)
    UPDATE journal SET applied = true WHERE id IN (TABLE discarded)
"""


class DeadLetter(BaseModel):
    id: UUID
    died_at: datetime
    queue: str
    error_code: str
    reason: str
    remedy: str
    attempts: int
    correlation_id: str | None
    file_id: UUID | None
    body: str | None
    """The first 64 KiB of its known fields. None if it has none."""

    @classmethod
    def of(cls, row: Record) -> "DeadLetter":
        body = None if row["body"] is None else row["body"].decode(errors="backslashreplace")
        return cls(**dict(row, body=body), remedy=_REMEDIES.get(row["error_code"], "A newer release knows it."))


async def list_letters(database: Database, queue: str | None, limit: int | None, offset: int) -> list[DeadLetter]:
    if queue is not None and queue not in queues.CONSUMER_OF:
        raise SdaError(f"The queue must be one of {', '.join(queues.CONSUMER_OF)}.")
    return [DeadLetter.of(row) for row in await database.fetch(_LIST, queue, limit, offset)]


async def get(database: Database, letter_id: UUID) -> DeadLetter:
    for row in await database.fetch(_ONE, letter_id):
        return DeadLetter.of(row)
    raise NotFound(f"There is no dead letter {letter_id}.")


async def replay(database: Database, letter_id: UUID, actor: str) -> DeadLetter:
    """Send the message again, with all its attempts. A file that it had failed is resumed."""
    letter = await get(database, letter_id)
    if letter.body is None:
        raise SdaError("The message was of no known type, so its body was not kept. Ask Central EGA to send it again.")

    async def write(sql: Sql) -> None:
        file = await _record(sql, letter, "replay", actor)
        await sql.execute(_REPLAY, letter.id, queues.sender_of(letter.queue))
        if file and file.state == State.FAILED:
            await actions.resume(sql, file)

    try:
        await database.transact(write)
    except actions.Refused as why:
        raise SdaError(f"Its file cannot be resumed: {why}. Run `sda files cancel {letter.file_id}`.") from None
    return letter


async def discard(database: Database, letter_id: UUID, actor: str) -> DeadLetter:
    """Take the message off the list. Its file stays as it is."""
    letter = await get(database, letter_id)

    async def write(sql: Sql) -> None:
        await _record(sql, letter, "discard", actor)
        await sql.execute(_DISCARD, letter.id)

    await database.transact(write)
    return letter


async def _record(sql: Sql, letter: DeadLetter, action: str, actor: str) -> files.File | None:
    """Comes first, since everybody locks a file before its messages."""
    await action_log.record(sql, actor, f"{action} dead letter", letter.id)
    file = await files.get(sql, letter.file_id, lock=True) if letter.file_id else None
    if file:
        await actions.note(sql, file, f"{action} dead letter", letter.reason, actor)
    return file
