"""All the workers of one process."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from uuid import UUID, uuid4

from sda_common import tasks
from sda_common.broker.connection import Broker
from sda_common.database.connection import Database
from sda_common.errors import LeaseLost
from sda_common.files import records
from sda_common.pipeline import CONSUMER_OF, HOLD, Kind
from sda_common.tasks import Due
from sda_common.worker import queues
from sda_common.worker.commits import Commits
from sda_common.worker.dependencies import Dependency
from sda_common.worker.leases import Leases
from sda_common.worker.loop import Room, Worker
from sda_common.worker.settings import DaemonSettings
from sda_common.worker.task import COLUMNS, Handler, Task

BATCH = 128
"""The most small tasks of one kind that a process works on at once."""

_SMALL_BYTES = tasks.LARGE
_ANY_BYTES = 2**62
_THREADS_FOR_SMALL_TASKS = 8
_POLL_SECONDS = 0.5

_DUE = """
    SELECT number FROM unnest($1::text[], $2::boolean[]) WITH ORDINALITY AS worker (kind, is_large, number)
    WHERE (
        SELECT true FROM tasks WHERE status = 'open' AND lease IS NULL AND due_at <= now()
        AND (tasks.kind, tasks.is_large) = (worker.kind, worker.is_large) LIMIT 1
    )
"""
_HOLD = f"""
    INSERT INTO tasks (
        kind, owner, lock, file_id, lease, worker, lease_expires, starts, started_at, renewed_at, progressed_at
    ) VALUES ('{HOLD.name}', '', $1, $2, $3, $4, now() + $5, 1, now(), now(), now())
    ON CONFLICT DO NOTHING RETURNING {COLUMNS}
"""


class Pool:
    def __init__(self, daemon: str, settings: DaemonSettings, database: Database, broker: Broker | None) -> None:
        """Without a broker, other daemons find the tasks that this one adds by polling."""
        self.workers: list[Worker] = []
        self.leases = Leases(database, settings, daemon, worker_name(daemon))
        self._settings = settings
        self._database = database
        self._broker = broker
        self._commits = Commits(database, settings, self.tell_due)
        self._publishing: set[asyncio.Task[None]] = set()

    def add(
        self, kind: Kind, handler: Handler, needs: Sequence[Dependency] = (), *, small: int = BATCH, large: int = 0
    ) -> None:
        """Work on so many `small` and `large` tasks of a kind at once. Neither takes the other's room."""
        rooms = [Room(False, small, _SMALL_BYTES, ThreadPoolExecutor(_THREADS_FOR_SMALL_TASKS))]
        if large:
            rooms.append(Room(True, large, _ANY_BYTES))
        for room in rooms:
            worker = Worker(
                kind,
                handler,
                room,
                needs,
                database=self._database,
                settings=self._settings,
                leases=self.leases,
                commits=self._commits,
            )
            self.workers.append(worker)

    def tell_due(self, due: Sequence[Due]) -> None:
        """Wake this process's workers for tasks that have been committed, and publish a message for each.

        A small task that this process takes on itself needs none, since no other replica would be faster.
        """
        own = {(worker.kind, worker.room.is_large): worker for worker in self.workers}
        to_publish = []
        for each in due:
            if worker := own.get((each.kind, each.is_large)):
                worker.wake()
            if each.task_id and each.kind.queue in CONSUMER_OF and (each.is_large or not worker):
                to_publish.append(each)
        if self._broker and to_publish:
            publishing = asyncio.create_task(queues.publish_due(self._broker, to_publish), context=Context())
            self._publishing.add(publishing)
            publishing.add_done_callback(self._publishing.discard)

    async def poll(self) -> None:
        """Runs until it is cancelled. It finds what no message has told of, such as a retry that has fallen due."""
        kinds = [worker.kind.name for worker in self.workers]
        sizes = [worker.room.is_large for worker in self.workers]
        while True:
            for (number,) in await self._database.fetch(_DUE, kinds, sizes) if kinds else ():
                self.workers[number - 1].wake()
            await asyncio.sleep(_POLL_SECONDS)

    async def drain(self) -> None:
        """Start no more work, and wait for what is running. Messages to Central EGA still go out."""
        for is_outbound in (False, True):
            workers = [worker for worker in self.workers if worker.kind.is_outbound == is_outbound]
            for worker in workers:
                if is_outbound:
                    await worker.start_batch()
                worker.stop_claiming()
            for worker in workers:
                await worker.until_idle()
        if self._publishing:
            await asyncio.wait(self._publishing)

    @asynccontextmanager
    async def holding(self, lock: str | UUID) -> AsyncIterator[Task | None]:
        """Hold a name or a file for the block, which is cut short if the lease is lost. None if it is taken."""
        file_id = lock if isinstance(lock, UUID) else None
        rows = await self._database.fetch(_HOLD, str(lock), file_id, uuid4(), self.leases.worker, self._settings.lease)
        if not rows:
            yield None
            return
        task = Task.of(rows[0], self._commits.save)
        self.leases.keep(task)
        try:
            if file_id:
                task.loaded_file = await self._database.run(lambda sql: records.get(sql, file_id))
            with suppress(LeaseLost):
                async with self.leases.while_held(task):
                    yield task
        finally:
            self.leases.forget(task)
            await self.leases.release_hold(task)

    async def lead(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Run endless work whenever this replica holds the name, and stand by while another does."""
        while True:
            async with self.holding(name) as held:
                if held:
                    await work()
            await asyncio.sleep(min(1, self._settings.lease_seconds / 4))


def worker_name(daemon: str) -> str:
    return f"{daemon}@{socket.gethostname()}:{os.getpid()}"
