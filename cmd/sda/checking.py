"""Having the daemons check files now, and waiting for them."""

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from uuid import UUID, uuid4

from pydantic import BaseModel

from sda_common.database.connection import Database
from sda_common.database.files import COLUMNS, IS_PRESERVED, File
from sda_common.errors import SdaError
from sda_common.operations import workers
from sda_common.operations.health import HAS_DAMAGE
from sda_common.operations.lookup import FileView

_SECONDS_WITHOUT_WORKERS = 10
_NEEDED = re.compile("(^|; )(archive|backup|keys): ")

_CHOSEN = f"""
    {IS_PRESERVED} AND ($1::uuid IS NULL OR id = $1)
    AND ($2::text IS NULL OR accession_id IN (SELECT accession_id FROM dataset_files WHERE dataset_id = $2))
"""
_ASK = f"""
    WITH asked AS (
        INSERT INTO wanted_checks (run, file_id, size, deep) SELECT $3, id, body_size + 1, $4 FROM files WHERE {_CHOSEN}
        RETURNING size
    )
    SELECT count(*), coalesce(sum(size), 0)::bigint FROM asked
"""
# A deep check reads the body twice: for the janitor, and for verify.
_LEFT = """
    SELECT sum(size * (1 + (deep AND daemon = 'janitor')::int))::bigint, array_agg(DISTINCT daemon)
    FROM wanted_checks WHERE run = $1 AND error IS NULL
"""
_UNDER_WAY = """
    SELECT coalesce(sum(claim_progress / (1 + (daemon = 'janitor' AND backup_copy IS NOT NULL)::int)), 0)::bigint
    FROM (SELECT * FROM wanted_checks WHERE run = $1 AND error IS NULL LIMIT 1000) AS first JOIN files ON id = file_id
"""
_ERRORS = "SELECT file_id AS id, error FROM wanted_checks WHERE run = $1 AND error IS NOT NULL"
_DAMAGED = f"SELECT {COLUMNS} FROM files WHERE {HAS_DAMAGE} AND {_CHOSEN}"
_REPAIRED = f"""
    SELECT id FROM files WHERE {_CHOSEN} AND id IN (
        SELECT file_id FROM events WHERE id > $3 AND event = 'copy repaired'
    )
"""
_FORGET = "DELETE FROM wanted_checks WHERE run = $1"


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
    _run: UUID = field(default_factory=uuid4)

    async def run(self, show: Callable[[int, int], object]) -> Result:
        """`show` is given the bytes that are done and their total. If this is cancelled, the rest are not checked."""
        database, chosen = self.database, (self.file_id, self.dataset_id)
        last_event = await database.fetchval("SELECT coalesce(max(id), 0) FROM events")
        try:
            [(count, size)] = await database.fetch(_ASK, *chosen, self._run, self.deep)
            await self._wait(size * (1 + self.deep), show)
            unchecked = [Unchecked(**row) for row in await database.fetch(_ERRORS, self._run)]
        finally:
            await database.execute(_FORGET, self._run)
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
            [(left, daemons)] = await self.database.fetch(_LEFT, self._run)
            done = max(done, min(total, total - (left or 0) + await self.database.fetchval(_UNDER_WAY, self._run)))
            show(done, total)
            if not left:
                return
            if not (hindrance := await self._hindrance(daemons)):
                last_served = started
            elif started > last_served + _SECONDS_WITHOUT_WORKERS:
                raise SdaError(f"The check cannot go on: {hindrance}")
            await asyncio.sleep(max(0.05, 10 * (time.monotonic() - started)))

    async def _hindrance(self, daemons: list[str]) -> str | None:
        live = await workers.live(self.database)
        for daemon in daemons:
            troubles = [worker.waiting_for for worker in live if worker.daemon == daemon]
            if all(trouble and _NEEDED.search(trouble) for trouble in troubles):
                return f"sda-{daemon} waits for {troubles[0]}" if troubles else f"no sda-{daemon} is running"
        return None
