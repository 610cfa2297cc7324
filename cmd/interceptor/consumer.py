"""Taking Central EGA's messages from their queue. None is ever retried later, since others would then overtake it."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from uuid import UUID, uuid4

import structlog
from prometheus_client import Counter

from interceptor.router import Received, Router
from interceptor.validation import read
from sda_common import pipeline
from sda_common.broker.connection import Broker, Delivery
from sda_common.broker.envelope import Envelope
from sda_common.central import confidential
from sda_common.concurrency import interrupted_by
from sda_common.errors import Fault, NodeFault, NodeProblem, Outage, describe
from sda_common.orders import JournalEntry
from sda_common.storage.layout import InboxLayout
from sda_common.worker.loop import DURATION, MESSAGES
from sda_common.worker.outcomes import Ending

log = structlog.get_logger()

RECEIVED = Counter("sda_central_messages", "Messages from Central EGA.", ["type"])

_PREFETCH = 100
_SECONDS_BETWEEN_BATCHES = 0.03

# The broker cannot tell which of the messages that it delivers again has killed an interceptor, so a row counts that.
_COUNT_START = f"""
    INSERT INTO tasks (id, kind, owner, status, ended_at, error_code, starts)
    VALUES ($1, '{pipeline.PARKED.name}', '', 'done', now(), 'redelivered', 1)
    ON CONFLICT (id) DO UPDATE SET starts = tasks.starts + 1 RETURNING starts
"""
_FORGET_STARTS = "UPDATE tasks SET starts = 0 WHERE id = $1"


class _TakenBack(Exception):
    pass


class Consumer:
    def __init__(self, broker: Broker, router: Router, layout: InboxLayout, max_deaths: int) -> None:
        self._broker = broker
        self._router = router
        self._layout = layout
        self._max_deaths = max_deaths
        self._deliveries: asyncio.Queue[Delivery] = asyncio.Queue()
        self._at_work = asyncio.Lock()
        broker.subscribe(pipeline.FROM_CENTRAL, _PREFETCH, self._deliveries.put_nowait)

    async def run(self) -> None:
        while True:
            batch = [await self._deliveries.get()]
            async with self._at_work:
                while not self._deliveries.empty():
                    batch.append(self._deliveries.get_nowait())
                if batch := [delivery for delivery in batch if not delivery.lost.is_set()]:
                    await self._take(batch)
            if len(batch) > 1:  # a busy node gets larger batches this way, and an idle one loses no time
                await asyncio.sleep(_SECONDS_BETWEEN_BATCHES)

    async def drain(self) -> None:
        """Finish the current batch, and start no other. The broker takes the rest back when we disconnect."""
        await self._at_work.acquire()

    async def _take(self, batch: Sequence[Delivery]) -> None:
        # Stop if the channel closes. The broker will deliver these again, and two replicas could swap their order.
        with suppress(_TakenBack), DURATION.labels(pipeline.FROM_CENTRAL).time():
            async with interrupted_by(batch[0].lost.wait, _TakenBack()):
                if not any(delivery.message.redelivered for delivery in batch):
                    try:
                        return await self._take_together(batch)
                    except Exception as error:
                        log.warning("a batch failed, so its messages go one by one", size=len(batch), exc_info=error)
                for delivery in batch:
                    await self._take_alone(delivery)

    async def _take_together(self, batch: Sequence[Delivery]) -> None:
        await self._settle(batch, [Received(read(each.body, self._layout), _correlation_id(each)) for each in batch])

    async def _take_alone(self, delivery: Delivery) -> None:
        try:
            async with self._counting_deaths(delivery):
                return await self._take_together([delivery])
        except Exception as error:
            log.error("giving up on a message", exc_info=error)
            fault = error if isinstance(error, Fault) else NodeFault(NodeProblem.ATTEMPTS_EXHAUSTED, describe(error))
        unread = JournalEntry(kept=confidential.redact(delivery.body))
        await self._settle([delivery], [Received(unread, _correlation_id(delivery), fault)])

    async def _settle(self, batch: Sequence[Delivery], received: Sequence[Received]) -> None:
        await self._router.route(received)
        for delivery, each in zip(batch, received, strict=True):
            if each.entry.type in confidential.TYPES:
                await self._pass_on(Envelope(pipeline.DOWNLOAD, delivery.body, each.correlation_id))
            if each.entry.complaint:
                log.warning("parked a message", reason=each.entry.complaint, correlation_id=each.correlation_id)
            RECEIVED.labels(each.entry.type or "invalid").inc()
            MESSAGES.labels(pipeline.FROM_CENTRAL, Ending.DEAD if each.fault else Ending.DONE).inc()
        await batch[-1].acknowledge(with_earlier=True)

    @asynccontextmanager
    async def _counting_deaths(self, delivery: Delivery) -> AsyncIterator[None]:
        """A start is counted before the block and forgotten after it, so it stays only if the process dies."""
        database, row_id = self._router.database, UUID(bytes=hashlib.sha256(delivery.body).digest()[:16])
        starts = await database.fetchval(_COUNT_START, row_id)
        try:
            if starts > self._max_deaths:
                raise NodeFault(NodeProblem.KILLS_WORKER)
            yield
        finally:
            await database.execute(_FORGET_STARTS, row_id)

    async def _pass_on(self, envelope: Envelope) -> None:
        """Publish without a task, which would store the body. Until that works, the broker keeps the original."""
        while True:
            try:
                return await self._broker.publish(envelope)
            except Outage as outage:
                log.warning("cannot pass a message on", queue=envelope.routing_key, error=outage)
                await asyncio.sleep(1)


def _correlation_id(delivery: Delivery) -> str:
    return delivery.correlation_id or str(uuid4())
