"""A program's storages, each held to the identity and the stamp that the database has for it.

The identity tells the right disk from a wrong one. The stamp tells the right database from an older one that has been
restored: it is saved in the database before it is written to the storage, so the storage's is never the later one.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from sda_common.batches import Batcher
from sda_common.concurrency import in_thread
from sda_common.database.connection import NO_TIME_LIMIT, Database, Sql, lift_time_limits
from sda_common.errors import DatabaseIsOlder, Outage
from sda_common.storage import has_storage, load_storage
from sda_common.storage.base import STAMP, Storage
from sda_common.storage.names import in_order, prefix_of, role_of
from sda_common.storage.read_only import ReadOnly
from sda_common.storage.settings import ArchiveSettings, StorageSettings, settings_of

SAMPLE_SIZE = 20
_NOT_LOOKED_UP = "an identity that no storage has"
_NEVER = datetime.fromtimestamp(0, UTC)

_LOOK_UP = "SELECT identity::text, marked_at IS NOT NULL, sample_keys FROM storages WHERE name = $1"
_COMPARE = """
    WITH noted AS (
        UPDATE storages SET found_stamp = $2 WHERE name = $1 AND stamp < $2 AND found_stamp IS DISTINCT FROM $2
    )
    SELECT stamp < $2 OR database_is_older() FROM storages WHERE name = $1
"""
_DESCRIBE = """
    UPDATE storages SET location = $2, endpoint = $3, read_only = $4, max_bytes = $5,
        free_bytes = coalesce($6, free_bytes)
    WHERE name = $1
"""
_SAMPLE = f"""
    UPDATE storages SET catalog_due_at = clock_timestamp(), sample_keys = ARRAY(
        SELECT key FROM copies WHERE storage = $1 AND condition = 'good' AND NOT unwanted LIMIT {SAMPLE_SIZE}
    ) WHERE name = $1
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


async def refuse_if_older(source: "Database | Sql", done: str) -> None:
    """For a command, by what the daemons have found. `done` is a word such as "erased"."""
    if await source.fetchval("SELECT database_is_older()"):
        raise DatabaseIsOlder(f"Nothing is {done} until that has been seen to: run `sda doctor`.")


class Storages:
    def __init__(self, database: Database, environment: Mapping[str, str]) -> None:
        self.database = database
        self.environment = environment
        self.troubles: dict[str, str | None] = {}
        """What a daemon's last check of each has found. A task leaves such a storage alone, since it may hang."""
        self._storages: dict[str, Storage] = {}
        self._limits: dict[str, int | None] = {}
        self._is_known: dict[str, bool] = {}
        self._write_refusals: dict[str, str] = {}
        self._comparisons: dict[str, Batcher[None, None]] = {}

    def __getitem__(self, name: str) -> Storage:
        return self._storages[name]

    @property
    def names(self) -> list[str]:
        return sorted(self._storages, key=in_order)

    def of_role(self, *roles: str) -> list[str]:
        return [name for name in self.names if role_of(name) in roles]

    def writable(self, *roles: str) -> list[str]:
        return [name for name in self.of_role(*roles) if not isinstance(self[name], ReadOnly)]

    def witnesses(self) -> list[str]:
        """The archives that are stamped, without those that are away as long as any other is there."""
        stamped = self.writable("archive")
        return [name for name in stamped if not self.troubles.get(name)] or stamped

    def max_bytes(self, name: str) -> int | None:
        return self._limits.get(name)

    def is_set(self, name: str) -> bool:
        return has_storage(name, self.environment)

    def add(self, name: str) -> Storage:
        """The storage is away until its identity has been looked up."""
        if name not in self._storages:
            self._storages[name] = load_storage(name, self.environment)
            self._storages[name].expect(_NOT_LOOKED_UP)
            self._comparisons[name] = Batcher(partial(self._compare_for_all, name))
            if isinstance(settings := settings_of(name, self.environment), ArchiveSettings):
                self._limits[name] = settings.max_bytes
        return self._storages[name]

    async def open(self, name: str) -> Storage:
        """Add a storage, and raise Outage unless it is there and is the node's."""
        storage = self.add(name)
        await self.database.run(lambda sql: self.look_up(sql, name))
        await self.check(name)
        return storage

    def reach(self, name: str, *, writing: bool = False) -> Storage:
        """Raises Outage if this program lacks the storage, or if its last check has failed."""
        if name not in self._storages:
            raise Outage(f"{prefix_of(name)}LOCATION is not set here")
        if trouble := self.troubles.get(name) or (writing and self._write_refusals.get(name)):
            raise Outage(f"{name}: {trouble}")
        return self[name]

    async def look_up(self, sql: Sql, name: str) -> None:
        row, storage = await sql.fetchrow(_LOOK_UP, name), self[name]
        if row:
            identity, is_marked, sample_keys = row
            if isinstance(storage, ReadOnly):
                identity, storage.sample_keys = (identity, ()) if is_marked else (None, sample_keys)
            storage.expect(identity)
        self._is_known[name] = row is not None

    async def check(self, name: str, *, writing: bool = False) -> None:
        if name not in self._is_known:
            raise Outage("its identity is not known until the database answers")
        if not self._is_known[name]:
            raise Outage(f"the database does not know the {name}. Run `sda storage prepare`.")
        await in_thread(lambda: self[name].check(writing=writing))

    async def check_for_writing(self, name: str) -> None:
        """A storage that is there and is full passes, as long as another of its role takes new copies."""
        try:
            await self.check(name, writing=True)
            self._write_refusals.pop(name, None)
        except Outage as refusal:
            await self.check(name)
            self._write_refusals[name] = str(refusal)
            if all(each in self._write_refusals or self.troubles.get(each) for each in self.writable(role_of(name))):
                raise

    async def read_stamp(self, name: str) -> datetime:
        if isinstance(self[name], ReadOnly):
            return _NEVER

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
            await self._comparisons[name].submit(None)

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

    async def _compare_for_all(self, name: str, callers: Sequence[None]) -> Sequence[None]:
        """Tasks that ask at the same time share one look, which begins after each of them has asked."""
        await self._compare(name, await self.read_stamp(name))
        return callers

    async def _compare(self, name: str, found: datetime) -> None:
        if await self.database.run(lambda sql: compare_stamp(sql, name, found)) is not False:
            raise DatabaseIsOlder


async def describe_storage(database: Database, name: str, settings: StorageSettings, free: int | None = None) -> None:
    """Save a storage's settings, for the dashboard and the download service, which do not have them."""
    limits = (settings.read_only, settings.max_bytes) if isinstance(settings, ArchiveSettings) else (False, None)
    await database.execute(_DESCRIBE, name, settings.location.rstrip("/"), settings.server, *limits, free)


async def sample_again(sql: Sql, name: str) -> None:
    """Choose anew the objects by which a read-only storage without an identity is known."""
    await sql.execute(_SAMPLE, name)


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
