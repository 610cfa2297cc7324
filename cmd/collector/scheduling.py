"""The one loop. A replica runs a source while it holds that source's lease, beside whatever else it is running."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from uuid import UUID

import structlog

from collector.running import Run
from sda_common.concurrency import in_thread
from sda_common.database import leases
from sda_common.database.connection import Database, Sql
from sda_common.errors import SdaError, describe
from sda_common.operations import sources
from sda_common.sources import Source, SourcesSettings
from sda_common.storage.base import Storage
from sda_common.storage.layout import InboxLayout

log = structlog.get_logger()

_SECONDS = 0.5

_IS_DUE = "enabled AND complaint IS NULL AND coalesce(last_run_at, '-infinity') + every <= now()"
_WITH_WORK = f"SELECT name FROM sources WHERE {_IS_DUE} UNION SELECT source FROM runs WHERE finished_at IS NULL"
_DUE_FOR = f"SELECT username FROM sources WHERE name = $1 AND {_IS_DUE}"
# One that has been started already has lost its replica.
_START = """
    UPDATE runs SET started_at = now() FROM jobs WHERE id = job_id AND job_id = (
        SELECT job_id FROM runs JOIN jobs ON id = job_id WHERE source = $1 AND finished_at IS NULL
        ORDER BY created_at LIMIT 1
    ) RETURNING job_id, username, on_demand, filter
"""
_FINISH = """
    UPDATE runs SET finished_at = now(), error = $2 WHERE job_id = $1
    RETURNING error IS NULL AND NOT EXISTS (SELECT FROM job_entries WHERE job_id = $1 AND inbox_path IS NULL)
"""
_REMEMBER = """
    UPDATE sources SET last_run = $2, last_run_at = now(), failed_runs = CASE WHEN $3 THEN 0 ELSE failed_runs + 1 END,
        last_success_at = CASE WHEN $3 THEN now() ELSE last_success_at END
    FROM (SELECT last_run FROM sources WHERE name = $1) AS before WHERE name = $1 RETURNING before.last_run
"""
# Most scheduled runs bring nothing. Of those, only the last is worth keeping.
_FORGET_IF_FRUITLESS = """
    DELETE FROM jobs WHERE id = $1 AND NOT EXISTS (SELECT FROM job_entries WHERE job_id = $1 AND inbox_path IS NOT NULL)
"""
_FORGET_MANIFESTS = """
    DELETE FROM manifests WHERE sha256 = ANY($1)
    AND NOT EXISTS (SELECT FROM run_manifests WHERE sha256 = manifests.sha256)
"""
_MANIFESTS_OF = "SELECT ARRAY(SELECT sha256 FROM run_manifests WHERE job_id = $1)"


@dataclass
class Scheduler:
    database: Database
    inbox: Storage
    layout: InboxLayout
    settings: SourcesSettings
    lease: timedelta
    _saved: dict[str, Source | str] | None = None

    async def run(self) -> None:
        running: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._read_sources()
                for (name,) in await self.database.fetch(_WITH_WORK):
                    if name not in running or running[name].done():
                        work = partial(self._run_next, name)
                        running[name] = tasks.create_task(
                            leases.if_free(self.database, f"source {name}", self.lease, work)
                        )
                await asyncio.sleep(_SECONDS)

    async def _read_sources(self) -> dict[str, Source | str]:
        found: dict[str, Source | str]
        try:
            found = await in_thread(self.settings.read)
        except SdaError as error:  # no source runs, and each one shows why. The entry "" stands for the file
            found = dict.fromkeys(
                ["", *(each.name for each in await sources.list_sources(self.database))], describe(error)
            )
        if found != self._saved:
            await sources.save(self.database, {name: source for name, source in found.items() if name})
            self._saved = found
            for complaint in {source for source in found.values() if isinstance(source, str)}:
                log.error("the sources file has a mistake", reason=complaint)
        return found

    async def _run_next(self, name: str) -> None:
        source = (await self._read_sources()).get(name, "It has been removed from the sources file.")
        if not (started := await self.database.fetch(_START, name)):
            if not (user := await self.database.fetchval(_DUE_FOR, name)):  # another replica has just run it
                return
            await self.database.run(lambda sql: sources.create_run(sql, name, user, "the schedule", on_demand=False))
            started = await self.database.fetch(_START, name)
        [(job_id, user, on_demand, pattern)] = started
        error = None
        with structlog.contextvars.bound_contextvars(source=name, job_id=job_id):
            try:
                if isinstance(source, str) or not source.enabled or source.user != user:
                    raise SdaError(
                        source if isinstance(source, str) else "It has been disabled, or given another user."
                    )
                settle = self.settings.settle_seconds if source.settle is None else source.settle.total_seconds()
                run = Run(
                    self.database, self.inbox, self.layout, job_id, name, source, pattern or source.filter, settle
                )
                await run.collect(from_queue=bool(source.queue) and not on_demand)
            except Exception as failure:
                error = describe(failure)
                log.warning("a run failed", reason=error, exc_info=not isinstance(failure, SdaError))
        await self.database.transact(lambda sql: _finish(sql, name, job_id, error, on_demand))


async def _finish(sql: Sql, name: str, job_id: UUID, error: str | None, on_demand: bool) -> None:
    succeeded = await sql.fetchval(_FINISH, job_id, error)
    if not on_demand and (before := await sql.fetchval(_REMEMBER, name, job_id, succeeded)) not in (None, job_id):
        manifests = await sql.fetchval(_MANIFESTS_OF, before)
        await sql.execute(_FORGET_IF_FRUITLESS, before)
        await sql.execute(_FORGET_MANIFESTS, manifests)
