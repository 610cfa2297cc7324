"""The one loop. A replica runs a source while it holds that source's lease, beside whatever else it is running."""

import asyncio
import time
from dataclasses import dataclass, field
from functools import partial

import structlog

from collector import runs
from collector.ledger import Ledger
from collector.run import Run
from sda_common.concurrency import in_thread, interrupted_by
from sda_common.database.connection import Database
from sda_common.errors import SdaError, describe
from sda_common.reports import sources
from sda_common.sources import Source, SourcesSettings
from sda_common.storage.base import Storage
from sda_common.storage.layout import InboxLayout
from sda_common.worker.pool import Pool

log = structlog.get_logger()

_POLL_SECONDS = 0.5
_SECONDS_TO_SAVE_AGAIN = 30  # a replica with an older sources file may have saved that
_SECONDS_AFTER_FAILURE = 10
_MOST_STARTS = 3


@dataclass
class Scheduler:
    database: Database
    inbox: Storage
    layout: InboxLayout
    settings: SourcesSettings
    pool: Pool
    _sources: dict[str, Source | str] = field(default_factory=dict)
    _save_at: float = 0

    async def run(self) -> None:
        running: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._read_sources()
                for name in await runs.sources_with_work(self.database):
                    if name not in running or running[name].done():
                        running[name] = tasks.create_task(self._serve(name))
                await asyncio.sleep(_POLL_SECONDS)

    async def _read_sources(self) -> None:
        found: dict[str, Source | str]
        try:
            found = await in_thread(self.settings.read)
            mistakes = {source for source in found.values() if isinstance(source, str)}
        except SdaError as error:  # no source runs, and each one shows why
            found = {source.name: describe(error) for source in await sources.list_sources(self.database)}
            mistakes = {describe(error)}
        if found != self._sources or time.monotonic() > self._save_at:
            self._sources, self._save_at = found, time.monotonic() + _SECONDS_TO_SAVE_AGAIN
            await runs.save_sources(self.database, found)
            for mistake in mistakes:
                log.error("the sources file has a mistake", reason=mistake)

    async def _serve(self, name: str) -> None:
        with structlog.contextvars.bound_contextvars(source=name):
            try:
                async with self.pool.holding(f"source {name}") as held:
                    if held:
                        await self._run_next(name)
            except Exception:  # which must not end the other sources' runs
                log.exception("a run cannot be recorded")

    async def _run_next(self, name: str) -> None:
        await self._read_sources()
        try:
            await runs.remove_leftovers(self.database, self.inbox, name)
        except Exception as failure:
            log.warning("cannot remove partial files", error=failure)
            await asyncio.sleep(_SECONDS_AFTER_FAILURE)
        run = await self.database.transact(lambda sql: runs.start(sql, name, may_schedule=name in self._sources))
        if not run:
            return
        error, has_looked = None, True
        try:
            async with interrupted_by(partial(self._until_withdrawn, name), SdaError("The source has been disabled.")):
                has_looked = await self._prepare(name, run).collect()
        except Exception as failure:
            error = describe(failure)
            log.warning("a run failed", job_id=run.job_id, error=failure, exc_info=not isinstance(failure, SdaError))
        await self.database.transact(lambda sql: runs.finish(sql, name, run, error, has_looked=has_looked))

    def _prepare(self, name: str, run: runs.Started) -> Run:
        source = self._sources.get(name, "The source has been removed.")
        if isinstance(source, str):
            raise SdaError(source)
        if not source.enabled or source.user != run.username:
            raise SdaError("The source has been disabled, or given another user.")
        if run.starts > _MOST_STARTS:
            raise SdaError(f"The collector has stopped {_MOST_STARTS} times in this run. Did it run out of memory?")
        settle = self.settings.settle_seconds if source.settle is None else source.settle.total_seconds()
        ledger = Ledger(self.database, name, run.job_id, run.on_demand)
        return Run(ledger, self.inbox, self.layout, source, run.filter or source.filter, settle)

    async def _until_withdrawn(self, name: str) -> None:
        """A mistake in the file, as while it is being edited, does not stop a run."""
        while (source := self._sources.get(name)) and (isinstance(source, str) or source.enabled):
            await asyncio.sleep(_POLL_SECONDS)
