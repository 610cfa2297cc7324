import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from uuid import uuid4

import structlog
from prometheus_client import Counter

from interceptor.reading import Reading, read
from sda_common.database import dead_letters
from sda_common.database.connection import Database, Sql
from sda_common.errors import NodeProblem, Outage, Refusal, describe
from sda_common.messaging import confidential, queues
from sda_common.messaging.broker import Broker
from sda_common.messaging.envelope import Envelope
from sda_common.storage.layout import InboxLayout

log = structlog.get_logger()

RECEIVED = Counter("sda_central_messages", "Messages from Central EGA.", ["type"])

# The numbers are drawn first, in the messages' order, so that each outbox row can name its journal entry.
# Counting the entries has them written first, so that a file's timeline shows a message received before it is sent.
_JOURNAL_AND_SEND = """
    WITH given AS MATERIALIZED (
        SELECT nextval('journal_id_seq') AS id, *
        FROM unnest($1::bytea[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::bytea[])
        AS given (body, correlation_id, type, inbox_path, dataset_id, routing_key, message)
    ), entered AS (
        INSERT INTO journal (id, body, correlation_id, type, inbox_path, dataset_id) OVERRIDING SYSTEM VALUE
        SELECT id, body, correlation_id, type, inbox_path, dataset_id FROM given RETURNING true
    ), sent AS (
        INSERT INTO outbox (routing_key, body, correlation_id, journal_id)
        SELECT routing_key, message, correlation_id, id FROM given
        WHERE routing_key IS NOT NULL AND (SELECT count(*) FROM entered) > 0 ORDER BY id
    )
    SELECT array_agg(id ORDER BY id) FROM given
"""


@dataclass(frozen=True)
class Interceptor:
    database: Database
    broker: Broker
    layout: InboxLayout

    async def intercept(self, envelopes: Sequence[Envelope]) -> None:
        """Journal messages from Central EGA in one commit, and pass each on or park it."""
        batch = [
            (replace(each, correlation_id=each.correlation_id or str(uuid4())), read(each.body, self.layout))
            for each in envelopes
        ]

        async def journal_and_route(sql: Sql) -> None:
            entries = await sql.fetchval(_JOURNAL_AND_SEND, *zip(*starmap(_columns, batch), strict=True))
            for entry, (envelope, reading) in zip(entries, batch, strict=True):
                if reading.complaint:
                    parked = replace(envelope, id=uuid4(), journal_id=entry, body=reading.kept or b"")
                    await dead_letters.bury(sql, parked, Refusal(NodeProblem.INVALID_MESSAGE, reading.complaint))

        is_one_statement = not any(reading.complaint for _, reading in batch)
        await (self.database.run if is_one_statement else self.database.transact)(journal_and_route)
        for envelope, reading in batch:
            if reading.type in confidential.TYPES:
                await self._pass_on(Envelope(uuid4(), queues.DOWNLOAD, envelope.body, envelope.correlation_id))
            if reading.complaint:
                log.warning("parked a message", reason=reading.complaint, correlation_id=envelope.correlation_id)
            RECEIVED.labels(reading.type or "invalid").inc()

    async def _pass_on(self, envelope: Envelope) -> None:
        """Publish without the outbox, which would store the body. Until that works, the broker keeps the original."""
        while True:
            try:
                return await self.broker.publish(envelope)
            except Outage as outage:
                log.warning("cannot pass a message on", queue=envelope.routing_key, reason=describe(outage))
                await asyncio.sleep(1)


def _columns(envelope: Envelope, reading: Reading) -> tuple[object, ...]:
    about = reading.type, reading.inbox_path, reading.dataset_id
    return reading.kept, envelope.correlation_id, *about, reading.routing_key, reading.outgoing
