"""What is written down when a message cannot be finished now: a later try, or a dead letter."""

from datetime import timedelta

from sda_common.database import dead_letters, files
from sda_common.database.connection import Database, Sql
from sda_common.database.files import COLUMNS, File
from sda_common.errors import Failure, Fault, NodeProblem, Outage, Postponed, describe
from sda_common.messaging.envelope import Envelope
from sda_common.states import State

_LONGEST_RETRY_SECONDS = 3600
_SECONDS_AFTER_OUTAGE = 10

# The longer a message has waited, the less often it is looked at.
_POSTPONE = """
    UPDATE outbox
    SET status = 'unsent', sender = DEFAULT, reason = $2, error_code = $4,
        due_at = now() + greatest(least((now() - created_at) / 4, $3), '0.25 seconds')
    WHERE id = $1 AND status <> 'dead'
"""
_COUNT_ATTEMPT = "UPDATE outbox SET attempts = attempts + 1 WHERE id = $1 AND status <> 'dead' RETURNING attempts"
_RETRY = """
    UPDATE outbox SET status = 'unsent', sender = DEFAULT, reason = $2, error_code = 'retry', due_at = now() + $3
    WHERE id = $1
"""
_FILES_BY_ID = f"""
    SELECT {COLUMNS} FROM outbox JOIN files ON files.id = outbox.file_id
    WHERE outbox.id = $1 AND files.state = $2 FOR NO KEY UPDATE OF files
"""
_FILES_BY_JOURNAL = f"""
    SELECT {COLUMNS} FROM journal JOIN files ON files.inbox_path = journal.inbox_path
    WHERE journal.id = $1 AND files.state = $2 AND files.id = coalesce(journal.file_id, files.id)
    FOR NO KEY UPDATE OF files
"""


class Setbacks:
    def __init__(self, database: Database, stage: State | None, max_attempts: int, retry_seconds: float) -> None:
        """`stage` is the state in which a file waits for the messages in question."""
        self._database = database
        self._stage = stage
        self._max_attempts = max_attempts
        self._retry_seconds = retry_seconds

    async def postpone(self, envelope: Envelope, why: Postponed | Outage) -> None:
        code, seconds = (
            ("outage", _SECONDS_AFTER_OUTAGE) if isinstance(why, Outage) else (why.code, why.at_most_seconds)
        )

        async def write(sql: Sql) -> None:
            await dead_letters.adopt(sql, envelope)
            await sql.execute(_POSTPONE, envelope.id, describe(why), timedelta(seconds=seconds), code)

        await self._database.transact(write)

    async def retry(self, envelope: Envelope, reason: str) -> bool:
        """Use up an attempt, and say whether another will follow."""

        async def write(sql: Sql) -> bool:
            await dead_letters.adopt(sql, envelope)
            attempts = await sql.fetchval(_COUNT_ATTEMPT, envelope.id)
            if attempts is None:  # a copy of the message is already a dead letter
                return False
            if attempts >= self._max_attempts:
                await self._give_up(sql, envelope, Failure(NodeProblem.ATTEMPTS_EXHAUSTED, reason))
                return False
            wait = min(self._retry_seconds * 4 ** min(attempts - 1, 20), _LONGEST_RETRY_SECONDS)
            await sql.execute(_RETRY, envelope.id, reason, timedelta(seconds=wait))
            for file in await self._waiting_files(sql, envelope):
                detail = f"attempt {attempts} of {self._max_attempts}: {reason}"
                await files.note(sql, file.id, "attempt failed", detail, envelope.correlation_id)
            return True

        return await self._database.transact(write)

    async def give_up(self, envelope: Envelope, fault: Fault) -> None:
        await self._database.transact(lambda sql: self._give_up(sql, envelope, fault))

    async def _give_up(self, sql: Sql, envelope: Envelope, fault: Fault) -> None:
        await dead_letters.bury(sql, envelope, fault)
        if isinstance(fault, Failure):
            for file in await self._waiting_files(sql, envelope):
                await files.move(sql, file, State.FAILED, fault)

    async def _waiting_files(self, sql: Sql, envelope: Envelope) -> list[File]:
        if self._stage is None:
            return []
        query, key = (_FILES_BY_JOURNAL, envelope.journal_id) if envelope.journal_id else (_FILES_BY_ID, envelope.id)
        return [File.of(row) for row in await sql.fetch(query, key, self._stage)]
