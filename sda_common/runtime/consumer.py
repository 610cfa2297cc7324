"""Takes messages from one queue, gives them to a handler, and turns how it ends into what happens to the message."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Literal, get_args

import structlog

from sda_common.concurrency import interrupted_by
from sda_common.database.connection import Database
from sda_common.errors import Fault, Obsolete, Outage, Postponed, describe
from sda_common.messaging.broker import Broker, Delivery
from sda_common.messaging.envelope import Envelope
from sda_common.runtime.health import Dependency
from sda_common.runtime.metrics import DURATION, MESSAGES
from sda_common.runtime.relay import Relay
from sda_common.runtime.setbacks import Setbacks
from sda_common.runtime.settings import DaemonSettings
from sda_common.runtime.suspects import Suspects
from sda_common.states import State

log = structlog.get_logger()

Handler = Callable[[Envelope], Awaitable[None]]
BatchHandler = Callable[[Sequence[Envelope]], Awaitable[None]]
Outcome = Literal["done", "postponed", "retried", "dead"]

_ORDERED_PREFETCH = 100


class Consumer:
    def __init__(
        self,
        queue: str,
        handler: Handler,
        *,
        settings: DaemonSettings,
        database: Database,
        broker: Broker,
        relay: Relay,
        stage: State | None,
        database_health: Dependency,
        needs: Sequence[Dependency],
        slots: int,
        in_order: BatchHandler | None,
    ) -> None:
        """With `in_order`, messages are never retried or overtaken, and handlers wait out outages.

        It is given all that have arrived at once. If it raises, or any is a repeat, `handler` gets them one by one.

        While any of its `needs` is away, it leaves the queue to other replicas, which may have what this one lacks.
        """
        self.queue = queue
        self._subscription = broker.subscribe(queue, _ORDERED_PREFETCH if in_order else slots, self._receive)
        self._subscription.set_paused(bool(needs))
        self._slots = slots
        self._handler = handler
        self._relay = relay
        self._database_health = database_health
        self._needs = needs
        for dependency in needs:
            dependency.listeners.append(self._pause_or_resume)
        self._in_order = in_order
        self._suspects = Suspects(database, settings.max_attempts, settings.lease_seconds)
        self._setbacks = Setbacks(database, stage, 1 if in_order else settings.max_attempts, settings.retry_seconds)
        self._deliveries: asyncio.Queue[Delivery] = asyncio.Queue()
        self._running: set[asyncio.Event] = set()
        self._draining = False
        for outcome in get_args(Outcome):  # a counter that first appears at 1 shows no increase
            MESSAGES.labels(queue, outcome)

    def _receive(self, delivery: Delivery) -> None:
        self._deliveries.put_nowait(delivery)

    def _pause_or_resume(self) -> None:
        self._subscription.set_paused(any(dependency.trouble for dependency in self._needs))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as slots:
            for _ in range(self._slots):
                slots.create_task(self._serve())

    async def drain(self) -> None:
        """Start nothing more, and wait for what is running. The broker takes the rest back when we disconnect."""
        self._draining = True
        for finished in list(self._running):
            await finished.wait()

    async def _serve(self) -> None:
        while True:
            batch = [await self._deliveries.get()]
            await self._database_health.wait_until_up()
            if self._subscription.is_paused:
                await batch[0].hand_back()
                continue
            while self._in_order and not self._deliveries.empty():
                batch.append(self._deliveries.get_nowait())
            batch = [delivery for delivery in batch if not delivery.lost.is_set()]
            if self._draining or not batch:
                continue
            self._running.add(finished := asyncio.Event())
            try:
                await (self._work_in_order(self._in_order, batch) if self._in_order else self._work_on(*batch))
            finally:
                self._running.remove(finished)
                finished.set()

    async def _work_in_order(self, together: BatchHandler, batch: Sequence[Delivery]) -> None:
        """Other jobs go on without the broker. This one gives way to the redelivery, to keep the order."""
        with suppress(_TakenBack):
            async with interrupted_by(batch[0].lost.wait, _TakenBack()):
                if len(batch) > 1 and not any(delivery.envelope.repeated for delivery in batch):
                    with suppress(Exception):
                        await together([delivery.envelope for delivery in batch])
                        MESSAGES.labels(self.queue, "done").inc(len(batch))
                        self._relay.wake()
                        return await batch[-1].acknowledge(with_earlier=True)
                for delivery in batch:
                    await self._work_on(delivery)

    async def _work_on(self, delivery: Delivery) -> None:
        envelope = delivery.envelope
        with (
            structlog.contextvars.bound_contextvars(queue=self.queue, correlation_id=envelope.correlation_id),
            DURATION.labels(self.queue).time(),
        ):
            outcome = await self._settle(envelope)
            log.debug("message settled", outcome=outcome)
        MESSAGES.labels(self.queue, outcome).inc()
        self._relay.wake()
        await delivery.acknowledge()

    async def _settle(self, envelope: Envelope) -> Outcome:
        try:
            with suppress(Obsolete):
                async with self._suspects.watching(envelope) if envelope.repeated else nullcontext():
                    await self._handler(envelope)
        except Postponed as postponed:
            await self._setbacks.postpone(envelope, postponed)
            return "postponed"
        except Outage as outage:
            log.warning("a message met an outage", reason=describe(outage))
            for dependency in (self._database_health, *self._needs):
                dependency.doubt()
            await self._setbacks.postpone(envelope, outage)
            return "postponed"
        except Fault as fault:
            log.error("giving up on a message", error=fault)
            await self._setbacks.give_up(envelope, fault)
            return "dead"
        except Exception as error:
            log.exception("an attempt failed")
            return "retried" if await self._setbacks.retry(envelope, describe(error)) else "dead"
        if not self._in_order:
            self._relay.note_handled(envelope.id)
        return "done"


class _TakenBack(Exception):
    pass
