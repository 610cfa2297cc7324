"""Removing what is no longer needed. A body that the database does not know is never touched."""

from datetime import timedelta

import structlog

from sda_common.concurrency import in_thread
from sda_common.database.connection import Database
from sda_common.errors import Outage, Postponed
from sda_common.preservation import deletion
from sda_common.preservation.copies import Copy
from sda_common.preservation.storages import Storages
from sda_common.reports import logins
from sda_common.storage.base import Locked, Partial, Storage
from sda_common.storage.layout import file_id_of

log = structlog.get_logger()

_BATCH = 10_000

_LEASED = """
    SELECT file_id AS id FROM tasks WHERE lease IS NOT NULL AND lock = ANY($1::uuid[]::text[]) AND lease_expires > now()
"""
_ADD_UP = """
    WITH parts AS (DELETE FROM tallies RETURNING *)
    INSERT INTO tallies SELECT state, backup_copy, sum(files), is_unproven FROM parts GROUP BY 1, 2, 4
"""
_ADD_UP_COPIES = """
    WITH parts AS (DELETE FROM copy_tallies RETURNING *)
    INSERT INTO copy_tallies SELECT storage, part, sum(copies), sum(bytes) FROM parts GROUP BY storage, part
"""
_PRUNABLE = {
    "tasks": "status = 'done' AND ended_at < now() - $1::interval",
    "journal": "received_at < now() - $1::interval AND NOT EXISTS (SELECT FROM tasks WHERE journal_id = journal.id)",
    "workers": "seen_at < now() - least($1::interval, '1 day')",
    "settled_letters": "settled_at < now() - $1::interval AND NOT EXISTS (SELECT FROM tasks WHERE id = task_id)",
    "logins": "at < now() - $1::interval",
}


class Partials:
    def __init__(self, database: Database, archive: Storage) -> None:
        self._database = database
        self._archive = archive
        self._unleased: set[Partial] = set()

    async def remove_orphans(self) -> int:
        """Only after two rounds: just after a database outage, a live worker's lease looks as if it had run out."""
        owners = {partial: file_id_of(partial.key) for partial in await in_thread(self._archive.partials)}
        leased = {row["id"] for row in await self._database.fetch(_LEASED, list(owners.values()))}
        unleased = {partial for partial, file_id in owners.items() if file_id and file_id not in leased}
        orphans, self._unleased = unleased & self._unleased, unleased
        for partial in orphans:
            await in_thread(self._archive.abort, partial)
        return len(orphans)


async def delete_spare_copies(storages: Storages, name: str, *, protected: bool) -> int:
    """Those of attempts that were cut off, those that have been replaced, and those of files that are not kept."""
    storages.reach(name)
    spare = await deletion.spare_copies(storages.database, name, protected=protected)
    return sum([await _delete(storages, copy) for copy in spare])


async def _delete(storages: Storages, copy: Copy) -> bool:
    """One object that cannot be deleted must not keep the others."""
    try:
        await deletion.delete(storages, copy)
    except Postponed:
        raise
    except Outage:  # it may be that of the successor's storage
        await storages.check(copy.storage)
    except (deletion.StillNeeded, Locked):
        pass
    except Exception as error:
        log.warning("cannot delete a copy", file_id=copy.file_id, storage=copy.storage, error=error)
    else:
        return True
    return False


async def prune(database: Database, retention: timedelta) -> int:
    count = 0
    for table, condition in _PRUNABLE.items():
        batch = f"ARRAY(SELECT ctid FROM {table} WHERE {condition} LIMIT {_BATCH})"
        query = f"WITH gone AS (DELETE FROM {table} WHERE ctid = ANY({batch}) RETURNING 1) SELECT count(*) FROM gone"
        count += await database.fetchval(query, logins.KEPT_FOR if table == "logins" else retention)
    return count


async def add_up_tallies(database: Database) -> int:
    await database.execute(_ADD_UP)
    await database.execute(_ADD_UP_COPIES)
    return 0
