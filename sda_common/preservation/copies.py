"""The recorded copies of a body: finding them, reading one back, and making another.

A first archiving, a backup and a repair all go the same way: record the attempt, write it, and record it as good.
"""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

import structlog
from prometheus_client import Counter

from sda_common.concurrency import in_thread
from sda_common.database import statements
from sda_common.database.connection import Database, Sql
from sda_common.database.statements import Changes, bulk_change
from sda_common.files import changes, records
from sda_common.files.records import File
from sda_common.preservation.storages import Storages
from sda_common.states import Condition
from sda_common.storage import bodies
from sda_common.storage.bodies import Absence, Damage, Meter, Place
from sda_common.storage.layout import body_prefix, new_body_key
from sda_common.worker.task import Task

log = structlog.get_logger()

REPAIRS = Counter("sda_repairs", "Copies that were found damaged or missing, and were made again.", ["storage"])
for _name in ("archive", "backup"):  # a counter that first appears at 1 shows no increase
    REPAIRS.labels(_name)

COLUMNS = "copies.file_id, copies.storage, copies.key, copies.condition, copies.unwanted, copies.checked_at"

# The best comes first: a good one before a bad one, the archive's before the backup's, and then the newest.
_OF_FILES = f"""
    SELECT {COLUMNS} FROM copies JOIN storages ON name = storage WHERE file_id = ANY($1)
    ORDER BY unwanted, condition, role, created_at DESC
"""
_BEGIN = """
    INSERT INTO copies (storage, key, file_id, lease)
    SELECT * FROM unnest($1::text[], $2::text[], $3::uuid[], $4::uuid[]) ON CONFLICT DO NOTHING
"""
_UNWANTED = "INSERT INTO copies (storage, key, file_id, unwanted) VALUES ($1, $2, $3, true) ON CONFLICT DO NOTHING"
_FINISH = """
    UPDATE copies SET unwanted = key <> good_key,
        condition = CASE key WHEN good_key THEN 'good' ELSE condition END,
        checked_at = CASE key WHEN good_key THEN now() ELSE checked_at END
    FROM unnest($1::text[], $2::text[], $3::uuid[]) AS good (storage, good_key, file_id)
    WHERE (copies.storage, copies.file_id) = (good.storage, good.file_id) AND copies.file_id = ANY($3)
"""
_READ = "UPDATE copies SET checked_at = now() WHERE storage = $1 AND key = $2"
_FOUND = """
    UPDATE copies SET condition = $3, checked_at = now() WHERE storage = $1 AND key = $2 AND condition <> $3
    RETURNING true
"""


@dataclass(frozen=True)
class Copy:
    file_id: UUID
    storage: str
    key: str
    condition: Condition = Condition.PENDING
    unwanted: bool = False
    checked_at: datetime | None = None

    @property
    def counts(self) -> bool:
        """Whether the node relies on it, or would if it were good."""
        return self.condition != Condition.PENDING and not self.unwanted

    def place_in(self, storages: Storages) -> Place:
        return Place(storages[self.storage], self.key)


async def recorded(database: Database, file_id: UUID) -> list[Copy]:
    """Every copy, the best first."""
    return [Copy(**row) for row in await database.look_up(_OF_FILES, file_id)]


async def within_reach(storages: Storages, file_id: UUID) -> list[Copy]:
    """The copies that count and lie in this program's storages, the best first."""
    found = await recorded(storages.database, file_id)
    return [copy for copy in found if copy.counts and copy.storage in storages.names]


async def archived(storages: Storages, file_id: UUID) -> Copy:
    """The archive's best copy."""
    for copy in await within_reach(storages, file_id):
        if copy.storage == "archive":
            return copy
    raise Absence("no copy in the archive is recorded")


async def unrecorded(storages: Storages, name: str, file_id: UUID) -> list[Copy]:
    """Objects of this file that a storage holds and the database does not know, as after a restore."""
    listing = await in_thread(storages[name].scan, body_prefix(file_id))  # first: a row is older than its object
    known = {copy.key for copy in await recorded(storages.database, file_id) if copy.storage == name}
    return [Copy(file_id, name, entry.key) for entry in listing.entries if entry.key not in known]


async def begin_writing(task: Task, name: str) -> Copy:
    """Record a pending copy under a new key. Unless the task finishes it, the janitor deletes what was written."""
    copy = Copy(task.file.id, name, new_body_key(task.file.id))
    # If this worker is frozen, the janitor may drop the record before the object appears.
    task.if_lost += begin(task, copy)
    await task.save(begin(task, copy))
    return copy


def begin(task: Task, copy: Copy) -> Changes:
    return bulk_change(_BEGIN, copy.storage, copy.key, copy.file_id, task.lease)


async def record_as_unwanted(sql: Sql, copy: Copy) -> None:
    await sql.execute(_UNWANTED, copy.storage, copy.key, copy.file_id)


def finish(copy: Copy) -> Changes:
    """Record a copy as good, in place of the file's other copies in that storage. The task must lock the file."""
    return bulk_change(_FINISH, copy.storage, copy.key, copy.file_id)


async def make(storages: Storages, task: Task, source: Place, name: str, origin: str, meter: Meter) -> None:
    """Copy the body to a storage, read it back, and record it. Raises Damage if the source is not the body."""
    database, file = storages.database, task.file
    is_repair = any(copy.storage == name and copy.counts for copy in await recorded(database, file.id))
    event, detail = ("copy repaired", f"{name}, from the {origin}") if is_repair else ("backed up", None)
    copy = await begin_writing(task, name)
    await in_thread(bodies.duplicate, source, copy.place_in(storages), file.body, meter)
    await task.save(finish(copy) + changes.note(file.id, event, detail))
    if is_repair:
        REPAIRS.labels(name).inc()


async def read_back(storages: Storages, file: File, copy: Copy, meter: Meter) -> bool:
    """Read a copy from its storage, record its condition, and say whether it is good. A storage that is away raises."""
    place = copy.place_in(storages)
    try:
        try:
            await in_thread(bodies.examine, place, file.body, meter)
        except Damage:  # a network's hiccup can look like damage once
            await in_thread(bodies.examine, place, file.body, meter)
    except Damage as damage:
        await record_damage(storages, copy, damage)
        return False
    if copy.condition == Condition.GOOD:
        await storages.database.execute(_READ, copy.storage, copy.key)
    else:
        await _record_condition(storages.database, copy, Condition.GOOD, copy.storage)
    return True


async def record_damage(storages: Storages, copy: Copy, damage: Damage) -> None:
    await storages.check(copy.storage)  # what was read may have come from a wrong storage
    condition = Condition.MISSING if isinstance(damage, Absence) else Condition.DAMAGED
    log.warning("found a bad copy", file_id=copy.file_id, storage=copy.storage, reason=str(damage))
    await _record_condition(storages.database, copy, condition, f"{copy.storage}: {damage}")


async def _record_condition(database: Database, copy: Copy, condition: Condition, detail: str) -> None:
    async def write(sql: Sql) -> None:
        await records.get(sql, copy.file_id, lock=True)  # everybody locks a file before its copies
        if await sql.fetchval(_FOUND, copy.storage, copy.key, condition):
            await statements.execute(sql, changes.note(copy.file_id, f"copy {condition}", detail))

    await database.transact(write)
