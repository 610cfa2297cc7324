"""The leases that a process holds, and its one heartbeat.

The heartbeat shows operators that the process is alive, renews its leases with their progress, stops the tasks that it
has lost, and frees those of workers that have died.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from sda_common.database import statements
from sda_common.database.connection import Database
from sda_common.database.statements import Changes, change
from sda_common.errors import LeaseLost, Outage
from sda_common.pipeline import HOLD
from sda_common.tasks import END_IF_A_HOLD
from sda_common.worker.settings import DaemonSettings
from sda_common.worker.task import Task

Troubles = Callable[[], dict[str, str]]
"""Gives what is wrong with each dependency, by its name."""

_LONGEST_PAUSE_SECONDS = 1  # a heartbeat is also how a worker learns of a cancel

# A report that was cancelled on its way can reach the database after the process has left, and must not bring it back.
# A restarted container has the same name, and is told apart by its start.
_REPORT = """
    INSERT INTO workers (name, daemon, started_at, keys, lacks, waiting_for, troubles)
    VALUES ($1, $2, $3, $4, $5, $6, $7)
    ON CONFLICT (name) DO UPDATE
    SET started_at = $3, seen_at = now(), has_left = false, keys = $4, lacks = $5, waiting_for = $6, troubles = $7
    WHERE NOT (workers.has_left AND workers.started_at = $3)
"""
_LEAVE = """
    INSERT INTO workers (name, daemon, started_at, has_left) VALUES ($1, $2, $3, true)
    ON CONFLICT (name) DO UPDATE SET started_at = $3, has_left = true
"""
# A row that is locked is being committed, and the heartbeat must not wait for that.
_RENEW = """
    UPDATE tasks SET lease_expires = now() + $4, renewed_at = now(), progress = $3,
        progressed_at = CASE progress WHEN $3 THEN progressed_at ELSE now() END
    WHERE id = (SELECT id FROM tasks WHERE id = $1 FOR NO KEY UPDATE SKIP LOCKED) AND lease IS NOT DISTINCT FROM $2
"""
_AS_THEY_ARE = "SELECT id, lease, (SELECT state FROM files WHERE files.id = file_id) FROM tasks WHERE id = ANY($1)"
# A freed task keeps its start. A death that came long after it says less about the task, and counts as a quarter.
# Another daemon's lease stays a minute longer, so that `sda stuck` can name the worker that died.
_FREE_EXPIRED = f"""
    UPDATE tasks SET lease = NULL,
        starts = starts - CASE WHEN renewed_at - started_at > (lease_expires - renewed_at) / 2 THEN 0.75 ELSE 0 END,
        {END_IF_A_HOLD}
    WHERE id = ANY (ARRAY(
        SELECT id FROM tasks WHERE lease IS NOT NULL
        AND lease_expires < now() - CASE WHEN kind = ANY($1) THEN '0'::interval ELSE '1 minute' END
        FOR NO KEY UPDATE SKIP LOCKED
    ))
"""
_HAND_BACK = "UPDATE tasks SET lease = NULL, starts = starts - 1 WHERE id = $1 AND lease = $2"
_RELEASE_HOLD = "DELETE FROM tasks WHERE id = $1"


@dataclass
class _Held:
    since: float = field(default_factory=time.monotonic)
    stop: asyncio.Timeout | None = None
    """Cancels the handler, while that runs."""


class Leases:
    def __init__(self, database: Database, settings: DaemonSettings, daemon: str, worker: str) -> None:
        self.worker = worker
        self._database = database
        self._settings = settings
        self._identity = worker, daemon, datetime.now(UTC)
        self._pause = min(settings.lease_seconds / 4, _LONGEST_PAUSE_SECONDS)
        self._held: dict[Task, _Held] = {}
        self._hurried = asyncio.Event()

    def keep(self, task: Task) -> None:
        self._held[task] = _Held()

    def forget(self, task: Task) -> None:
        del self._held[task]

    @asynccontextmanager
    async def while_held(self, task: Task) -> AsyncIterator[None]:
        """Cancel the block and raise LeaseLost if a heartbeat finds that the task is no longer this worker's."""
        held, stop = self._held[task], asyncio.timeout(None)
        try:
            async with stop:
                held.stop = stop
                yield
        except TimeoutError:
            if stop.expired():
                raise LeaseLost from None
            raise
        finally:
            held.stop = None

    async def hand_back(self, task: Task) -> None:
        """Let any worker claim the task again, as if it had not been started."""
        await self._let_go(task, change(_HAND_BACK, task.id, task.lease))

    async def release_hold(self, task: Task) -> None:
        await self._let_go(task, change(_RELEASE_HOLD, task.id))

    async def _let_go(self, task: Task, how: Changes) -> None:
        """A lease runs out by itself. Only what the task has left behind is worth waiting for the database."""
        current = asyncio.current_task()
        is_patient = task.if_lost and current and not current.cancelling()
        run = self._database.run if is_patient else self._database.run_once
        with suppress(Outage):
            await run(lambda sql: statements.execute(sql, task.if_lost + how))

    @property
    def may_repeat(self) -> bool:
        """Tasks whose worker has died start one at a time, so that the one which kills workers dies alone.

        A long one holds the others up only for the time of a lease.
        """
        recently = time.monotonic() - self._settings.lease_seconds
        return not any(task.starts > 1 and held.since > recently for task, held in self._held.items())

    def hurry(self) -> None:
        """Have the next heartbeat now."""
        self._hurried.set()

    async def beat(self, kinds: Collection[str], keys: list[str], hindrances: Troubles, troubles: Troubles) -> None:
        """Runs until it is cancelled. `kinds` are this process's, and `hindrances` the troubles that stop its work."""
        lease = self._settings.lease_seconds
        last_beat = unbroken_since = time.monotonic()
        try:
            while True:
                self._hurried.clear()
                await self.renew()
                await self._report(keys, hindrances(), troubles())
                # A lease may have run out only because the database was away, so its holder gets time to renew it.
                if time.monotonic() - last_beat > self._pause + lease / 2:
                    unbroken_since = time.monotonic()
                if (last_beat := time.monotonic()) > unbroken_since + lease:
                    await self.free_expired(kinds)
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._pause):
                        await self._hurried.wait()
        finally:
            with suppress(Outage):
                await self._database.run_once(lambda sql: sql.execute(_LEAVE, *self._identity))

    async def renew(self) -> None:
        """A task that has only just been claimed still has most of its lease, and is left alone."""
        just_now = time.monotonic() - self._pause / 2
        older = [task for task, held in self._held.items() if held.since < just_now]
        if not older:
            return
        renewals = [(task.id, task.lease, task.progress, self._settings.lease) for task in older]
        await self._database.run(lambda sql: sql.executemany(_RENEW, renewals))
        found = {row[0]: row for row in await self._database.fetch(_AS_THEY_ARE, [task.id for task in older])}
        for task in older:
            _, lease, state = found.get(task.id, (None, None, None))
            is_lost = lease != task.lease or (task.loaded_file and task.file.state != state)
            stop = self._held[task].stop if task in self._held else None
            if is_lost and stop and not stop.expired():
                stop.reschedule(0)

    async def free_expired(self, kinds: Collection[str]) -> None:
        await self._database.execute(_FREE_EXPIRED, [*kinds, HOLD.name])

    async def _report(self, keys: list[str], hindrances: dict[str, str], troubles: dict[str, str]) -> None:
        waiting_for = "; ".join(f"{name}: {trouble}" for name, trouble in hindrances.items()) or None
        report = *self._identity, keys, list(hindrances), waiting_for, json.dumps(troubles)
        await self._database.execute(_REPORT, *report)
