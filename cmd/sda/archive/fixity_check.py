"""Having the daemons check files now, and waiting for them."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from uuid import UUID, uuid4

from pydantic import BaseModel

from sda_common import pipeline, tasks
from sda_common.database.connection import Database
from sda_common.errors import SdaError
from sda_common.files.records import COLUMNS, IS_PRESERVED, File
from sda_common.preservation import checks
from sda_common.reports import workers
from sda_common.reports.health import HAS_DAMAGE
from sda_common.reports.lookup import FileView
from sda_common.storage.names import role_of

_SECONDS_WITHOUT_WORKERS = 10
_NEEDED = {"archive", "backup", "keys"}

_CHOSEN = f"""
    {IS_PRESERVED} AND ($1::uuid IS NULL OR id = $1)
    AND ($2::text IS NULL OR accession_id IN (SELECT accession_id FROM dataset_files WHERE dataset_id = $2))
"""
_ADD_TASKS = tasks.add_for_files(pipeline.CHECK, _CHOSEN, owner="$3::text", subject="$3::text", body="$4::bytea")
_ASK = f"WITH asked AS ({_ADD_TASKS} RETURNING size) SELECT count(*), coalesce(sum(size), 0)::bigint FROM asked"
# The janitor reads each copy, and in a deep check verify then reads the body once more.
_LEFT = """
    SELECT sum(tasks.size * (1 + (body IS NOT NULL)::int) - CASE WHEN lease IS NULL THEN 0 ELSE progress / (
        SELECT 1 + (kind = 'check' AND backup_copy IS NOT NULL)::int FROM files WHERE files.id = file_id
    ) END)::bigint, array_agg(DISTINCT kind)
    FROM tasks WHERE subject = $1 AND status = 'open'
"""
_ERRORS = "SELECT file_id AS id, reason AS error FROM tasks WHERE subject = $1 AND error_code IS NOT NULL"
_DAMAGED = f"SELECT {COLUMNS} FROM files WHERE {HAS_DAMAGE} AND {_CHOSEN}"
_REPAIRED = f"""
    SELECT id FROM files WHERE {_CHOSEN} AND id IN (
        SELECT file_id FROM events WHERE id > $3 AND event = 'copy repaired'
    )
"""
_FORGET = "DELETE FROM tasks WHERE subject = $1"


class Unchecked(BaseModel):
    id: UUID
    error: str


class Result(BaseModel):
    checked: int
    repaired: list[UUID]
    damaged: list[FileView]
    unchecked: list[Unchecked]


@dataclass(frozen=True)
class Check:
    """Of one file, of one dataset, or with neither of every file that has an accession ID and keeps its body."""

    database: Database
    file_id: UUID | None
    dataset_id: str | None
    deep: bool
    _run: str = field(default_factory=lambda: str(uuid4()))

    async def run(self, show: Callable[[int, int], object]) -> Result:
        """`show` is given the bytes that are done and their total. If this is cancelled, the rest are not checked."""
        database, chosen = self.database, (self.file_id, self.dataset_id)
        last_event = await database.fetchval("SELECT coalesce(max(id), 0) FROM events")
        try:
            [(count, size)] = await database.fetch_unhurried(
                _ASK, *chosen, self._run, checks.DEEP if self.deep else None
            )
            await self._wait(size * (1 + self.deep), show)
            unchecked = [Unchecked(**row) for row in await database.fetch(_ERRORS, self._run)]
        finally:
            await database.fetch_unhurried(_FORGET, self._run)
        return Result(
            checked=count - len(unchecked),
            repaired=[file_id for (file_id,) in await database.fetch(_REPAIRED, *chosen, last_event)],
            damaged=[FileView.of(File.of(row)) for row in await database.fetch(_DAMAGED, *chosen)],
            unchecked=unchecked,
        )

    async def _wait(self, total: int, show: Callable[[int, int], object]) -> None:
        done, last_served = 0, time.monotonic()
        while True:
            started = time.monotonic()
            [(left, kinds)] = await self.database.fetch(_LEFT, self._run)
            done = max(done, total - (left or 0))
            show(done, total)
            if not kinds:
                return
            if not (hindrance := await self._hindrance([pipeline.KINDS[kind].daemon for kind in kinds])):
                last_served = started
            elif started > last_served + _SECONDS_WITHOUT_WORKERS:
                raise SdaError(f"The check cannot go on: {hindrance}")
            await asyncio.sleep(max(0.05, 10 * (time.monotonic() - started)))

    async def _hindrance(self, daemons: list[str]) -> str | None:
        live = await workers.live(self.database)
        for daemon in daemons:
            own = [worker for worker in live if worker.daemon == daemon]
            if all(_NEEDED.intersection(map(role_of, worker.lacks)) for worker in own):
                return f"sda-{daemon} waits for {own[0].waiting_for}" if own else f"no sda-{daemon} is running"
        return None
