"""The worker loop: claim a batch of tasks, give each to its handler, and commit each outcome."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from importlib import resources
from uuid import uuid4

import asyncpg
import structlog
from prometheus_client import Counter, Histogram

from sda_common import concurrency
from sda_common.database.connection import Database
from sda_common.errors import BadUpload, Fault, LeaseLost, NodeFault, NodeProblem, Outage, Postponed
from sda_common.files import records
from sda_common.pipeline import Kind, queue_of
from sda_common.worker.commits import Commits, Committed
from sda_common.worker.dependencies import Dependency
from sda_common.worker.leases import Leases
from sda_common.worker.outcomes import Ending, deaths_left
from sda_common.worker.settings import DaemonSettings
from sda_common.worker.task import COLUMNS, Decision, Handler, Outcome, Task

log = structlog.get_logger()

MESSAGES = Counter("sda_messages", "Tasks that have been worked on, by how each ended.", ["queue", "outcome"])
DURATION = Histogram(
    "sda_message_duration_seconds",
    "Time spent on a task.",
    ["queue"],
    buckets=(0.01, 0.05, 0.25, 1, 5, 30, 120, 600, 3600, 6 * 3600),
)

_CLAIM = (resources.files(__package__) / "claim.sql").read_text().replace("{columns}", COLUMNS)
_MOST_TASKS_PER_SECOND = 2500
_SECONDS_AFTER_ERROR = 1


@dataclass(frozen=True)
class Room:
    """How much a worker takes on at once."""

    is_large: bool
    tasks: int
    bytes: int
    threads: Executor | None = None
    """Where the tasks' blocking code runs. By default each has a thread of its own."""


class Worker:
    """Works on the small tasks of one kind, or on its large ones."""

    def __init__(
        self,
        kind: Kind,
        handler: Handler,
        room: Room,
        needs: Sequence[Dependency],
        *,
        database: Database,
        settings: DaemonSettings,
        leases: Leases,
        commits: Commits,
    ) -> None:
        """While any of its `needs` is away, it leaves the tasks to other replicas, which may have what it lacks."""
        self.kind = kind
        self.room = room
        self.needs = needs
        self.running: dict[Task, asyncio.Task[None]] = {}
        self._handler = handler
        self._database = database
        self._settings = settings
        self._leases = leases
        self._commits = commits
        self._woken = asyncio.Event()
        self._claiming = asyncio.Lock()
        self._last_owner = ""
        self._is_stopping = False
        for ending in Ending:  # a counter that first appears at 1 shows no increase
            MESSAGES.labels(queue_of(kind.name), ending)

    @property
    def is_hindered(self) -> bool:
        return any(dependency.stops_work for dependency in self.needs)

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        try:
            while True:
                await self._woken.wait()
                self._woken.clear()
                try:
                    await self.start_batch()
                except asyncpg.UniqueViolationError:  # another worker has just taken one of the files
                    self.wake()
                except Exception:
                    log.exception("cannot claim tasks", kind=self.kind.name)
                    await asyncio.sleep(_SECONDS_AFTER_ERROR)
                if self.running:  # a busy node gets larger batches this way, and an idle one loses no time
                    await asyncio.sleep(self.room.tasks / _MOST_TASKS_PER_SECOND)
        finally:
            for running in self.running.values():
                running.cancel()
            await self.until_idle()

    def stop_claiming(self) -> None:
        self._is_stopping = True

    async def until_idle(self) -> None:
        while self.running or self._claiming.locked():
            await (asyncio.wait(self.running.values()) if self.running else asyncio.sleep(0.01))

    async def start_batch(self) -> list[Task]:
        """Claim as many tasks as there is room for, and start on them."""
        async with self._claiming:
            batch = await self._claim()
            for task in batch:
                if task.starts > 1 and not self._leases.may_repeat:  # another worker has just begun such a task
                    await self._leases.hand_back(task)
                else:
                    self._leases.keep(task)
                    self.running[task] = asyncio.create_task(self._work_on(task))
        return batch

    async def _claim(self) -> list[Task]:
        kind, room = self.kind, self.room
        free_tasks, free_bytes = room.tasks - len(self.running), room.bytes - sum(task.size for task in self.running)
        if free_tasks <= 0 or free_bytes <= 0 or self._is_stopping or self.is_hindered:
            return []
        wanted = (
            kind.name,
            room.is_large,
            free_tasks,
            free_bytes,
            self._last_owner,
            kind.after,
            self._leases.may_repeat,
        )
        rows = await self._database.fetch(_CLAIM, *wanted, uuid4(), self._leases.worker, self._settings.lease)
        batch = [Task.of(row, self._commits.save) for row in rows]
        if batch:
            self._last_owner = batch[-1].owner
        if not kind.is_outbound and (file_ids := [task.file_id for task in batch if task.file_id]):
            files = await self._database.run(lambda sql: records.by_id(sql, file_ids))
            for task in batch:
                task.loaded_file = files[task.file_id] if task.file_id else None
        return batch

    async def _work_on(self, task: Task) -> None:
        started, queue = time.monotonic(), queue_of(self.kind.name)
        structlog.contextvars.bind_contextvars(queue=queue, kind=self.kind.name, correlation_id=task.correlation_id)
        concurrency.use_threads(self.room.threads)
        ending = Ending.POSTPONED
        try:
            committed = await self._handle_and_commit(task)
            ending = committed.ending or ending
            self._log(task, committed)
        except (LeaseLost, asyncio.CancelledError):
            await self._leases.hand_back(task)
        except Exception:
            log.exception("cannot record how a task has ended, so its lease will run out")
        finally:
            self._leases.forget(task)
            del self.running[task]
            MESSAGES.labels(queue, ending).inc()
            DURATION.labels(queue).observe(time.monotonic() - started)
            self.wake()

    async def _handle_and_commit(self, task: Task) -> Committed:
        try:
            async with self._leases.while_held(task):
                outcome = await self._handle(task)
            return await self._commits.end(task, outcome)
        except LeaseLost:
            raise
        except Exception as error:
            return await self._commits.end(task, Outcome(error=error))

    async def _handle(self, task: Task) -> Outcome | Decision:
        if self.kind.state and task.file.state != self.kind.state:
            return Outcome()  # the file has been cancelled, or has moved on in some other way
        if deaths_left(task, self._settings) <= 0:
            raise NodeFault(NodeProblem.KILLS_WORKER)
        return await self._handler(task)

    def _log(self, task: Task, committed: Committed) -> None:
        file_id = committed.outcome.file_id or task.file_id
        match error := committed.outcome.error:
            case None:
                (log.debug if self.kind.is_outbound else log.info)("task done", file_id=file_id)
            case BadUpload():
                log.info("rejected", file_id=file_id, code=error.problem.code)
            case Outage():
                log.warning("a task met an outage", file_id=file_id, error=error)
                for dependency in self.needs:
                    dependency.check_now()
            case Postponed():
                log.debug("task postponed", file_id=file_id, code=error.code)
            case Fault():
                log.error("giving up on a task", file_id=file_id, error=error)
            case _:
                log.error("an attempt failed", file_id=file_id, ending=committed.ending, exc_info=error)
