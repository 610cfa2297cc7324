"""The messages between daemons. Each says that one task is due, so that a worker need not wait for its next poll.

Nothing depends on them: a worker claims whichever tasks have their turn, and a lost message only costs a poll's delay.
A daemon acknowledges only those that outnumber the pending tasks, since autoscaling goes by a queue's length.
"""

import asyncio
import json
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from prometheus_client import Counter
from pydantic_core import to_json

from sda_common.broker.connection import Broker, Delivery
from sda_common.broker.envelope import Envelope
from sda_common.database.connection import Database
from sda_common.errors import Outage
from sda_common.tasks import Due
from sda_common.worker.loop import Worker
from sda_common.worker.task import Outcome, Task

PUBLISHED = Counter("sda_published", "Messages that have been published.", ["routing_key"])

_PREFETCH = 512
_SECONDS_BETWEEN_ACKNOWLEDGEMENTS = 0.2

_PENDING = """
    SELECT count(*) FROM (
        SELECT FROM tasks WHERE status = 'open' AND kind = ANY($1) AND due_at <= now() LIMIT $2
    ) AS due
"""


async def publish_due(broker: Broker, due: Sequence[Due]) -> None:
    envelopes = [Envelope(each.kind.routing_key, _body_of(each), each.correlation_id) for each in due]
    with suppress(Outage):
        await broker.publish_unconfirmed(envelopes)
        for envelope in envelopes:
            PUBLISHED.labels(envelope.routing_key).inc()


def _body_of(due: Due) -> bytes:
    return to_json({"task_id": due.task_id, "kind": due.kind.name, "file_id": due.file_id, "large": due.is_large})


async def publish_body(broker: Broker, task: Task) -> Outcome:
    """The handler of every outbound kind. It is done once the broker has confirmed the message."""
    await broker.publish(Envelope(task.kind.routing_key, task.body or b"", task.correlation_id, task.id))
    PUBLISHED.labels(task.kind.routing_key).inc()
    return Outcome()


class Listener:
    """Consumes one queue for the workers of its kinds."""

    def __init__(self, broker: Broker, database: Database, queue: str, workers: Sequence[Worker]) -> None:
        self._database = database
        self._workers = workers
        self._unacknowledged: deque[Delivery] = deque()
        self._received = asyncio.Event()
        self._subscription = broker.subscribe(queue, _PREFETCH, self._receive)
        self._pause_or_resume()
        for worker in workers:
            for dependency in worker.needs:
                dependency.listeners.append(self._pause_or_resume)

    async def run(self) -> None:
        while True:
            await self._received.wait()
            await asyncio.sleep(_SECONDS_BETWEEN_ACKNOWLEDGEMENTS)
            await self._acknowledge_surplus()
            if not self._unacknowledged:
                self._received.clear()

    def _receive(self, delivery: Delivery) -> None:
        self._unacknowledged.append(delivery)
        self._received.set()
        with suppress(ValueError, RecursionError):
            match json.loads(delivery.body):
                case {"kind": kind, "large": is_large}:
                    for worker in self._workers:
                        if (worker.kind.name, worker.room.is_large) == (kind, is_large):
                            worker.wake()

    def _pause_or_resume(self) -> None:
        self._subscription.set_paused(any(worker.is_hindered for worker in self._workers))

    async def _acknowledge_surplus(self) -> None:
        kinds = [worker.kind.name for worker in self._workers]
        pending = await self._database.fetchval(_PENDING, kinds, len(self._unacknowledged))
        held = self._unacknowledged = deque(each for each in self._unacknowledged if not each.lost.is_set())
        if held and self._subscription.is_paused:
            self._unacknowledged = deque()
            await held[-1].hand_back_with_earlier()
        elif surplus := [held.popleft() for _ in range(len(held) - pending)]:
            await surplus[-1].acknowledge(with_earlier=True)
