"""Writing the catalog, on a schedule and after mappings, and then letting the mapped uploads go."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from janitor.rounds import JanitorSettings
from sda_common import pipeline
from sda_common.concurrency import in_thread
from sda_common.preservation import catalog, deletion
from sda_common.preservation.storages import Storages
from sda_common.storage.base import Locked
from sda_common.tasks import Due

_BATCH = 1000

_NEWEST = "SELECT name FROM stored_catalogs ORDER BY taken_at DESC LIMIT 1"
_FORGET = "DELETE FROM stored_catalogs WHERE name = $1"
# After a rotation, the earlier catalogs need a key that is about to be destroyed.
_IS_DUE = """
    SELECT (EXISTS (TABLE headers) OR count(*) > 0) AND coalesce(max(taken_at), 'epoch') < greatest(
        now() - $1::interval,
        (SELECT max(finished_at) FROM rotations),
        (SELECT max(greatest(marked_at, catalog_due_at)) FROM storages),
        (SELECT max(erased_at) FROM files),
        (SELECT max(greatest(mapped_at, status_since)) FROM datasets),
        (SELECT max(created_at) FROM tasks WHERE status = 'open' AND kind = 'clear' AND due_at IS NULL)
    ) FROM stored_catalogs
"""
# The last catalog of each period is kept first, so that a day of many mappings does not push out the days before.
_SPARE = """
    SELECT name FROM stored_catalogs
    ORDER BY rank() OVER (PARTITION BY date_bin($2, taken_at, 'epoch') ORDER BY taken_at DESC) > 1, taken_at DESC
    OFFSET $1
"""
_LET_UPLOADS_GO = f"""
    UPDATE tasks SET due_at = now() WHERE id = ANY (ARRAY(
        SELECT id FROM tasks WHERE status = 'open' AND kind = 'clear' AND due_at IS NULL
        AND created_at < (SELECT max(taken_at) FROM stored_catalogs) LIMIT {_BATCH}
    )) RETURNING id, file_id, correlation_id, is_large
"""


class Cataloguer:
    def __init__(self, storages: Storages, settings: JanitorSettings, tell_due: Callable[[list[Due]], None]) -> None:
        self._tell_due = tell_due
        self._storages = storages
        self._database = storages.database
        self._settings = settings
        self._resting_until = 0.0
        self.writing = asyncio.Lock()

    async def write_if_due(self) -> int:
        await self._storages.require_current_database("catalog")
        await self._forget_what_is_missing()
        is_rested = time.monotonic() >= self._resting_until
        is_due = is_rested and await self._database.fetchval(_IS_DUE, self._settings.catalog_interval)
        if is_due:
            await self._write()
        while due := await self._database.fetch(_LET_UPLOADS_GO):
            self._tell_due([Due(pipeline.CLEAR, *row) for row in due])
        if is_due:
            await self._prune()
        return int(is_due)

    async def _write(self) -> None:
        """The mappings that come during the pause afterwards share the next catalog."""
        started = time.monotonic()
        async with self.writing:
            await catalog.store(self._storages)
        took = time.monotonic() - started
        self._resting_until = time.monotonic() + max(self._settings.catalog_pause_seconds, took)

    async def _forget_what_is_missing(self) -> None:
        """No upload may go on the word of a catalog that is no longer there."""
        storage = self._storages["catalog"]
        while (name := await self._database.fetchval(_NEWEST)) and not await in_thread(storage.exists, name):
            await self._database.execute(_FORGET, name)

    async def _prune(self) -> None:
        settings = self._settings
        for (name,) in await self._database.fetch(_SPARE, settings.catalogs_kept, settings.catalog_interval):
            with suppress(Locked):
                await deletion.delete(self._storages, deletion.Catalog(name))
