"""Setting files in motion again when the message that should have moved them is no more."""

from dataclasses import dataclass
from datetime import timedelta

from janitor.rounds import JanitorSettings
from sda_common.database import files
from sda_common.database.connection import Database, Sql
from sda_common.database.files import COLUMNS, File
from sda_common.messaging import queues
from sda_common.messaging.broker import Broker

_BATCH = 1000

_RESEND = "UPDATE outbox SET status = 'unsent', due_at = created_at, reason = $1 WHERE status = 'sent'"
_RESEND_ALL = f"WITH resent AS ({_RESEND} RETURNING 1) SELECT count(*) FROM resent"
# A queue is first in, first out. So a message has left it if it is empty, or if one that was sent later has been
# handled; only a message that was sent just once can bear witness to that. Having left, it should be held by a claim.
_RESEND_VANISHED = f"""
    WITH resent AS (
        {_RESEND} AND routing_key = $2
        AND sent_at < coalesce($3::timestamptz, (
            SELECT max(sent_at) FROM outbox WHERE status = 'handled' AND routing_key = $2 AND reason IS NULL
        )) - $4::interval
        AND NOT EXISTS (
            SELECT FROM files
            WHERE files.id = coalesce(outbox.file_id, (SELECT file_id FROM journal WHERE id = outbox.journal_id))
            AND claim_expires > now() - $4::interval
        )
        RETURNING 1
    )
    SELECT count(*) FROM resent
"""
_FORGOTTEN = f"""
    SELECT {COLUMNS} FROM files
    WHERE state IN ('submitted', 'archived') AND state_since < now() - $1::interval
    AND (claim_expires IS NULL OR claim_expires < now())
    AND NOT EXISTS (
        SELECT FROM outbox WHERE file_id = files.id AND status IN ('unsent', 'sent')
        AND routing_key = CASE state WHEN 'archived' THEN 'archived' ELSE 'rearchive' END
    )
    AND NOT EXISTS (
        SELECT FROM outbox WHERE journal_id = files.trigger_id AND status IN ('unsent', 'sent') AND state = 'submitted'
    )
    LIMIT {_BATCH}
"""
_OVERDUE = f"""
    SELECT {COLUMNS} FROM files
    WHERE state = 'verified' AND state_since < now() - $1::interval AND NOT EXISTS (
        SELECT FROM outbox WHERE file_id = files.id AND routing_key = 'files.verified'
        AND (status IN ('unsent', 'sent') OR sent_at > now() - $1::interval)
    )
    LIMIT {_BATCH}
"""


@dataclass(frozen=True)
class Redriver:
    database: Database
    broker: Broker
    settings: JanitorSettings

    async def resend_everything(self) -> int:
        """Send all that a broker which has lost its data may have held."""
        count: int = await self.database.fetchval(_RESEND_ALL, "the broker has lost its data")
        while asked := await self.ask_again(timedelta()):  # their answers may have been on the way
            count += asked
        return count

    async def resend_vanished(self) -> int:
        count, why = 0, "the message had vanished from its queue"
        now = await self.database.fetchval("SELECT now()")
        for queue, found in (await self.broker.look_at(queues.CONSUMER_OF.keys() - queues.UNREPORTED)).items():
            empty_at = None if found.waiting else now
            count += await self.database.fetchval(_RESEND_VANISHED, why, queue, empty_at, self.settings.redrive)
        return count

    async def drive_forgotten(self) -> int:
        """Files that wait for a daemon, though the outbox knows of no message for them."""
        return await self._prompt(_FORGOTTEN, self.settings.redrive, "driven again")

    async def ask_again(self, after: timedelta) -> int:
        return await self._prompt(_OVERDUE, after, "asked again")

    async def _prompt(self, query: str, age: timedelta, event: str) -> int:
        async def write(sql: Sql) -> int:
            found = [File.of(row) for row in await sql.fetch(query, age)]
            for file in found:
                await files.note(sql, file.id, event, None, file.correlation_id)
                await files.prompt(sql, file)
            return len(found)

        return await self.database.transact(write)
