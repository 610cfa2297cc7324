"""Publishes a daemon's outbox rows: at once when it has committed some, and on a timer for retries and leftovers."""

import asyncio
import math
import time
from collections import deque
from contextlib import suppress
from uuid import UUID

from asyncpg import Record

from sda_common.database.connection import Database, Sql
from sda_common.database.locks import Lock
from sda_common.errors import describe
from sda_common.messaging.broker import Broker
from sda_common.messaging.envelope import Envelope
from sda_common.runtime.metrics import PUBLISHED

SWEEP_SECONDS = 0.5
_BATCH = 200
_SECONDS_TO_GATHER = 0.2
_BUSY_PER_SECOND = 25

# One replica publishes at a time, so messages leave in the order in which they were written.
# The commit need not wait for the disk: if it is lost, the messages are only sent again.
_OPENING = f"""
    SET LOCAL synchronous_commit = off;
    SELECT pg_advisory_xact_lock({Lock.RELAY}, hashtext(current_setting('application_name')))
"""
_ANY_DUE = "SELECT EXISTS (SELECT FROM outbox WHERE status = 'unsent' AND sender = $1 AND due_at <= now())"
_TAKE_DUE = f"""
    WITH due AS (
        SELECT id FROM outbox WHERE status = 'unsent' AND sender = $1 AND due_at <= clock_timestamp()
        ORDER BY due_at, position LIMIT {_BATCH} FOR UPDATE SKIP LOCKED
    ), taken AS (
        UPDATE outbox SET status = 'sent', sent_at = clock_timestamp() WHERE id IN (TABLE due)
        RETURNING position, id, routing_key, body, correlation_id, journal_id, reason IS NOT NULL AS repeated
    )
    SELECT * FROM taken ORDER BY position
"""
_PUT_BACK = """
    UPDATE outbox SET status = 'unsent', due_at = now() + '2 seconds', error_code = 'unpublished', reason = $2
    WHERE id = $1
"""
_MARK_HANDLED = "UPDATE outbox SET status = 'handled' WHERE id = ANY($1) AND status <> 'dead'"


class Relay:
    def __init__(self, database: Database, broker: Broker, sender: str) -> None:
        self._database = database
        self._broker = broker
        self._sender = sender
        self._woken = asyncio.Event()
        self._published_at = deque([-math.inf], maxlen=_BUSY_PER_SECOND)
        self._handled: set[UUID] = set()

    def wake(self) -> None:
        self._woken.set()

    def note_handled(self, message_id: UUID) -> None:
        """Recorded in batches. If that is lost, the janitor sends the message again, which does no harm."""
        self._handled.add(message_id)

    async def publish_when_woken(self) -> None:
        """At once on a quiet node. On a busy one in batches, which cost every party less."""
        while True:
            await self._woken.wait()
            await self._broker.wait_until_up()
            self._woken.clear()
            await self._publish()
            if self._published_at[0] > time.monotonic() - 1:
                await asyncio.sleep(_SECONDS_TO_GATHER)

    async def sweep(self) -> None:
        while True:
            if await self._database.fetchval(_ANY_DUE, self._sender):
                self.wake()
            await self._record_handled()
            await asyncio.sleep(SWEEP_SECONDS)

    async def flush(self) -> None:
        await self._record_handled()
        await self._publish()

    async def _record_handled(self) -> None:
        if batch := self._handled.copy():
            await self._database.execute(_MARK_HANDLED, batch)
            self._handled -= batch

    async def _publish(self) -> None:
        # A lost connection rolls the batch back, so that it keeps its place in the order.
        with suppress(_Disconnected):
            while await self._database.transact(self._publish_batch, _OPENING) == _BATCH:
                pass

    async def _publish_batch(self, sql: Sql) -> int:
        rows = await sql.fetch(_TAKE_DUE, self._sender)
        refusals = await asyncio.gather(*map(self._publish_row, rows))
        if any(refusals) and not self._broker.is_up:
            raise _Disconnected
        for row, refusal in zip(rows, refusals, strict=True):
            if refusal:
                await sql.execute(_PUT_BACK, row["id"], refusal)
        return len(rows)

    async def _publish_row(self, row: Record) -> str | None:
        try:
            await self._broker.publish(Envelope(*tuple(row)[1:]))
        except Exception as error:  # whatever is wrong with one row must not stop the others
            return describe(error)
        PUBLISHED.labels(row["routing_key"]).inc()
        self._published_at.append(time.monotonic())
        return None


class _Disconnected(Exception):
    pass
