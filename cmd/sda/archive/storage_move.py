"""Emptying one storage into another. The janitor does the work, so it goes on if the command is interrupted."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from uuid import UUID

from pydantic import BaseModel

from sda_common import pipeline
from sda_common.actions import action_log
from sda_common.database.connection import NO_TIME_LIMIT, Database, Sql, lift_time_limits
from sda_common.database.locks import Lock
from sda_common.errors import SdaError
from sda_common.preservation.moves import ITS_TASKS, KEPT, add_move_tasks
from sda_common.reports import workers
from sda_common.reports.storages import StorageView, list_storages
from sda_common.storage.names import WITH_COPIES

_SECONDS_FOR_LEFTOVERS = 150
_MOST_NAMED = 100

_LOCK = f"SELECT pg_advisory_xact_lock({Lock.ROOM}, hashtext($1))"
_CLOSE = "UPDATE storages SET moving_to = nullif($2, name) WHERE name IN ($1, $2) OR moving_to = $1"
_REOPEN = "UPDATE storages SET moving_to = NULL WHERE name = $1 AND moving_to IS NOT NULL RETURNING true"
_FORGET_TASKS = f"DELETE FROM tasks WHERE {ITS_TASKS} AND lease IS NULL"
# A task reads its body twice: to copy it, and to read the copy back.
_WORK = f"""
    SELECT count(*), count(lease), coalesce(sum(progress) FILTER (WHERE lease IS NOT NULL) / 2, 0)::bigint,
        max(reason) FILTER (WHERE error_code IS NOT NULL)
    FROM tasks WHERE status = 'open' AND {ITS_TASKS}
"""
_SMALLEST = f"""
    SELECT min(size) {KEPT} AND file_id IN (SELECT file_id FROM tasks WHERE status = 'open' AND {ITS_TASKS})
"""
_LEFTOVERS = """
    SELECT count(*), count(*) FILTER (WHERE condition = 'pending' AND EXISTS (
        SELECT FROM tasks WHERE lock = copies.file_id::text AND tasks.lease = copies.lease
    )) FROM copies JOIN storages ON name = storage
    WHERE storage = $1 AND (unwanted OR condition = 'pending') AND NOT read_only
"""
_FAILURES = f"""
    SELECT file_id AS id, reason FROM tasks WHERE {ITS_TASKS} AND error_code IS NOT NULL
    AND file_id IN (SELECT file_id {KEPT}) ORDER BY position LIMIT {_MOST_NAMED}
"""
_WANT_A_CATALOG = "UPDATE storages SET catalog_due_at = clock_timestamp() WHERE name = $1"


class Unmoved(BaseModel):
    id: UUID
    reason: str


class Result(BaseModel):
    source: str
    target: str
    moved: int
    left: int
    """Copies that the node still relies on in the source."""
    undeleted: int
    """Objects there that are no longer needed, and that the janitor has not been able to delete."""
    unmoved: list[Unmoved]
    """The first of those that are left."""


@dataclass(frozen=True)
class Move:
    database: Database
    source: str
    target: str

    async def begin(self, actor: str) -> None:
        """Close the source to new copies. The files that an earlier move has left get a fresh start."""
        source, target = await self._views()
        if source.name == target.name or source.role != target.role:
            raise SdaError("Copies move from one archive to another, or from one backup to another.")
        if target.read_only:
            raise SdaError(f"The {target.name} is read-only.")

        async def write(sql: Sql) -> None:
            await lift_time_limits(sql)
            await sql.execute(_FORGET_TASKS, self.source, timeout=NO_TIME_LIMIT)
            await sql.execute(_LOCK, self.source)
            await sql.execute(_CLOSE, self.source, self.target)
            await action_log.record(sql, actor, "move storage", f"{self.source} to {self.target}")

        await self.database.transact(write)

    async def wait(self, show: Callable[[int, int], object], warn: Callable[[str], object]) -> Result:
        """`show` is given the bytes that are done and their total, and `warn` each new reason for waiting."""
        before, _ = await self._views()
        await add_move_tasks(self.database, self.source)
        while True:
            has_room = await self._wait_for_tasks(before.bytes or 0, show, warn)
            undeleted = await self._wait_for_leftovers()
            # A copy that was being written when the move began has had no task.
            await add_move_tasks(self.database, self.source)
            if not (has_room and await self.database.fetchval(_WORK, self.source)):
                break
        await self.database.execute(_WANT_A_CATALOG, self.source)
        left = (await self._views())[0].copies or 0
        return Result(
            source=self.source,
            target=self.target,
            moved=max((before.copies or 0) - left, 0),
            left=left,
            undeleted=undeleted,
            unmoved=[Unmoved(**row) for row in await self.database.fetch_unhurried(_FAILURES, self.source)],
        )

    async def _views(self) -> tuple[StorageView, StorageView]:
        known = {each.name: each for each in await list_storages(self.database) if each.role in WITH_COPIES}
        for name in {self.source, self.target} - known.keys():
            raise SdaError(f"{name} is none of the node's archives and backups, which are: {', '.join(known)}.")
        return known[self.source], known[self.target]

    async def _wait_for_tasks(
        self, total: int, show: Callable[[int, int], object], warn: Callable[[str], object]
    ) -> bool:
        """Say whether they have all ended. They have not if the target is too full for any of them."""
        done, warned = 0, set()
        while True:
            started = time.monotonic()
            [(open_tasks, running, under_way, reason)] = await self.database.fetch(_WORK, self.source)
            source, target = await self._views()
            if source.moving_to != self.target:
                raise SdaError("Somebody else has stopped this move, or has given it another target.")
            done = max(done, total - (source.bytes or 0) + under_way)
            show(min(done, total), total)  # a task that starts over, or a late copy, counts beyond the total
            if not open_tasks:
                return True
            if all(worker.daemon != pipeline.MOVE.daemon for worker in await workers.live(self.database)):
                reason = f"no sda-{pipeline.MOVE.daemon} is running"
            elif reason and not running and await self._is_too_full(target):
                return False
            if reason and not running and reason not in warned:
                warned.add(reason)
                warn(reason)
            await asyncio.sleep(max(0.05, 10 * (time.monotonic() - started)))

    async def _is_too_full(self, target: StorageView) -> bool:
        [(smallest,)] = await self.database.fetch_unhurried(_SMALLEST, self.source)
        return target.room is not None and target.room < (smallest or 0)

    async def _wait_for_leftovers(self) -> int:
        """Wait for copies that are being written, and for the janitor to delete those that nobody wants."""
        before, deadline = None, 0.0
        while True:
            [(count, being_written)] = await self.database.fetch(_LEFTOVERS, self.source)
            if being_written or count != before:
                before, deadline = count, time.monotonic() + _SECONDS_FOR_LEFTOVERS
            if not count or time.monotonic() > deadline:
                return int(count)
            await asyncio.sleep(0.5)


async def reopen(database: Database, name: str, actor: str) -> None:
    """Stop a move, and let its source take new copies again. What has been moved stays where it is."""

    async def write(sql: Sql) -> None:
        if not await sql.fetchval(_REOPEN, name):
            raise SdaError(f"No move has closed a storage called {name}.")
        await lift_time_limits(sql)
        await sql.execute(_FORGET_TASKS, name, timeout=NO_TIME_LIMIT)
        await sql.execute(_WANT_A_CATALOG, name)
        await action_log.record(sql, actor, "reopen storage", name)

    await database.transact(write)
