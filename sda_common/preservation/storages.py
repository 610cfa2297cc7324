"""A program's storages, each held to the identity and the stamp that the database has for it.

The identity tells the right disk from a wrong one. The stamp tells the right database from an older one that has been
restored: it is saved in the database before it is written to the storage, so the storage's is never the later one.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from sda_common.concurrency import in_thread
from sda_common.database.connection import NO_TIME_LIMIT, Database, Sql, lift_time_limits
from sda_common.errors import DatabaseIsOlder, Outage
from sda_common.storage import has_storage, load_storage
from sda_common.storage.base import STAMP, Storage

_NOT_LOOKED_UP = "an identity that no storage has"
_NEVER = datetime.fromtimestamp(0, UTC)

_LOOK_UP = "SELECT identity::text FROM storages WHERE name = $1"
_COMPARE = """
    WITH noted AS (
        UPDATE storages SET found_stamp = $2 WHERE name = $1 AND stamp < $2 AND found_stamp IS DISTINCT FROM $2
    )
    SELECT stamp < $2 OR database_is_older() FROM storages WHERE name = $1
"""
_ADVANCE = """
    UPDATE storages SET stamp = greatest(clock_timestamp(), stamp + '1 microsecond')
    WHERE name = $1 AND stamp >= $2 RETURNING stamp
"""
_PROTECT = """
    WITH unsure AS (
        UPDATE files SET may_have_accession = true
        WHERE accession_id IS NULL AND erased_at IS NULL AND state <> 'rejected' AND id IN (SELECT file_id FROM copies)
        RETURNING id
    )
    UPDATE copies SET unwanted = false WHERE unwanted AND file_id IN (TABLE unsure)
"""
# If a mapped file's upload is gone, it is the node that has removed it, and Central EGA is not to be told.
_PRESUME_CLEARED = """
    UPDATE inbox_entries SET cleared = true FROM files
    WHERE files.inbox_path = inbox_entries.inbox_path AND encrypted_sha256 = sha256 AND state = 'ready'
    AND accession_id IN (SELECT accession_id FROM dataset_files)
"""
_ACCEPT = "UPDATE storages SET stamp = greatest(clock_timestamp(), stamp, found_stamp)"
_WAKE = "UPDATE tasks SET due_at = now() WHERE status = 'open' AND error_code = 'database_older'"


class Storages:
    def __init__(self, database: Database, environment: Mapping[str, str]) -> None:
        self.database = database
        self._environment = environment
        self._storages: dict[str, Storage] = {}
        self._looked_up: set[str] = set()

    def __getitem__(self, name: str) -> Storage:
        return self._storages[name]

    @property
    def names(self) -> list[str]:
        return list(self._storages)

    def is_set(self, name: str) -> bool:
        return has_storage(name, self._environment)

    def add(self, name: str) -> Storage:
        """The storage is away until its identity has been looked up."""
        if name not in self._storages:
            self._storages[name] = load_storage(name, self._environment)
            self._storages[name].expect(_NOT_LOOKED_UP)
        return self._storages[name]

    async def open(self, name: str) -> Storage:
        """Add a storage, and raise Outage unless it is there and is the node's."""
        storage = self.add(name)
        await self.database.run(lambda sql: self.look_up(sql, name))
        await self.check(name)
        return storage

    async def look_up(self, sql: Sql, name: str) -> None:
        for (identity,) in await sql.fetch(_LOOK_UP, name):
            self[name].expect(identity)
            self._looked_up.add(name)

    async def check(self, name: str, *, writing: bool = False) -> None:
        if name not in self._looked_up:
            raise Outage("its identity is not known until the database answers")
        await in_thread(lambda: self[name].check(writing=writing))

    async def read_stamp(self, name: str) -> datetime:
        def read() -> datetime:
            text = self[name].read_mark(STAMP)
            self[name].check()  # another node's stamp says nothing of our database
            with suppress(ValueError):
                return datetime.fromisoformat(text or "").astimezone(UTC)
            return _NEVER

        return await in_thread(read)

    async def require_current_database(self, *names: str) -> None:
        """Raise DatabaseIsOlder if these storages show now that it is, or if any storage has shown that before."""
        for name in names:
            await self._compare(name, await self.read_stamp(name))

    async def stamp(self, name: str, unless_since: datetime | None = None) -> None:
        """Leave a trace in the storage, by which any database that was saved before now can be told to be older."""
        found = await self.read_stamp(name)
        await self._compare(name, found)
        if unless_since is None or found < unless_since:
            stamp = await self.database.fetchval(_ADVANCE, name, found)
            if stamp is None:  # the database has been replaced since the comparison
                raise DatabaseIsOlder
            await in_thread(self[name].write_mark, STAMP, stamp.isoformat())

    def close(self) -> None:
        for storage in self._storages.values():
            storage.close()

    async def _compare(self, name: str, found: datetime) -> None:
        if await self.database.run(lambda sql: compare_stamp(sql, name, found)) is not False:
            raise DatabaseIsOlder


async def compare_stamp(sql: Sql, name: str, found: datetime) -> bool | None:
    """Whether the database is older. If this stamp shows that it is, every other program learns of it."""
    is_older: bool | None = await sql.fetchval(_COMPARE, name, found)
    return is_older


async def protect_files_on_their_way(sql: Sql) -> None:
    """Such a file of a restored database may have been given an accession ID in the time that it has forgotten."""
    await lift_time_limits(sql)
    await sql.execute(_PROTECT, timeout=NO_TIME_LIMIT)


async def accept_database(sql: Sql) -> None:
    """Go on with a restored database, which now knows all that it is going to know."""
    await protect_files_on_their_way(sql)
    await sql.execute(_PRESUME_CLEARED, timeout=NO_TIME_LIMIT)
    await sql.execute(_ACCEPT)
    await sql.execute(_WAKE)
