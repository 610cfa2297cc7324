"""Writing the catalog on a schedule."""

from dataclasses import dataclass

from janitor.rounds import JanitorSettings
from sda_common.concurrency import in_thread
from sda_common.database.connection import Database
from sda_common.operations import catalog
from sda_common.storage.base import Storage

# After a rotation, the earlier catalogs need a key that is about to be destroyed.
_IS_DUE = """
    SELECT EXISTS (TABLE headers) AND NOT EXISTS (
        SELECT FROM catalogs WHERE taken_at > greatest(now() - $1::interval, (SELECT max(finished_at) FROM rotations))
    )
"""
_SPARE = "SELECT name FROM catalogs ORDER BY taken_at DESC OFFSET $1"
_FORGET = "DELETE FROM catalogs WHERE name = $1"


@dataclass(frozen=True)
class Cataloguer:
    database: Database
    storage: Storage
    settings: JanitorSettings

    async def write_if_due(self) -> int:
        if not await self.database.fetchval(_IS_DUE, self.settings.catalog_interval):
            return 0
        await in_thread(lambda: self.storage.check(writing=True))
        await catalog.store(self.database, self.storage)
        for (name,) in await self.database.fetch(_SPARE, self.settings.catalogs_kept):
            await in_thread(self.storage.delete, name)
            await self.database.execute(_FORGET, name)
        return 1
