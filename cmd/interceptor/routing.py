import asyncio
from dataclasses import dataclass, replace
from uuid import uuid4

import structlog
from prometheus_client import Counter

from interceptor.reading import read
from sda_common.database import dead_letters, outbox
from sda_common.database.connection import Database, Sql
from sda_common.errors import NodeProblem, Outage, Refusal, describe
from sda_common.messaging import confidential, queues
from sda_common.messaging.broker import Broker
from sda_common.messaging.envelope import Envelope
from sda_common.storage.layout import InboxLayout

log = structlog.get_logger()

RECEIVED = Counter("sda_central_messages", "Messages from Central EGA.", ["type"])

_JOURNAL_AND_SEND = f"""
    WITH entry AS (
        INSERT INTO journal (body, correlation_id, type, inbox_path, dataset_id)
        VALUES ($4, $5, $6, $7, $8) RETURNING id
    ), sent AS (
        INSERT INTO outbox (routing_key, body, sender, correlation_id, journal_id)
        SELECT $1, $2, {outbox.SENDER}, $5, id FROM entry WHERE $1::text IS NOT NULL
    )
    SELECT id FROM entry
"""


@dataclass(frozen=True)
class Interceptor:
    database: Database
    broker: Broker
    layout: InboxLayout

    async def intercept(self, envelope: Envelope) -> None:
        """Journal a message from Central EGA, and pass it on or park it."""
        reading = read(envelope.body, self.layout)
        correlation_id = envelope.correlation_id or str(uuid4())
        columns = (
            confidential.redact(envelope.body),
            correlation_id,
            reading.type,
            reading.inbox_path,
            reading.dataset_id,
        )

        async def journal_and_route(sql: Sql) -> None:
            entry = await sql.fetchval(_JOURNAL_AND_SEND, *outbox.columns_of(reading.message), *columns)
            if reading.complaint:
                parked = replace(envelope, id=uuid4(), correlation_id=correlation_id, journal_id=entry)
                await dead_letters.bury(sql, parked, Refusal(NodeProblem.INVALID_MESSAGE, reading.complaint))

        await (self.database.transact if reading.complaint else self.database.run)(journal_and_route)
        if reading.type in confidential.TYPES:
            await self._pass_on(Envelope(uuid4(), queues.DOWNLOAD, envelope.body, correlation_id))
        if reading.complaint:
            log.warning("parked a message", reason=reading.complaint)
        RECEIVED.labels(reading.type or "invalid").inc()

    async def _pass_on(self, envelope: Envelope) -> None:
        """Publish without the outbox, which would store the body. Until that works, the broker keeps the original."""
        while True:
            try:
                return await self.broker.publish(envelope)
            except Outage as outage:
                log.warning("cannot pass a message on", queue=envelope.routing_key, reason=describe(outage))
                await asyncio.sleep(1)
