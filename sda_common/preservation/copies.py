"""The recorded copies of a body: finding them, reading one back, and recording what was found."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

import structlog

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
from sda_common.storage.layout import body_prefix
from sda_common.storage.names import role_of
from sda_common.worker.task import Task

log = structlog.get_logger()

COLUMNS = "file_id, storage, key, condition, unwanted, copies.checked_at, copies.size"

# The best comes first: a good one before a bad one, the archive's before the backup's, and then the newest.
_OF_FILES = f"""
    SELECT {COLUMNS} FROM copies JOIN storages ON name = storage WHERE file_id = ANY($1)
    ORDER BY unwanted, condition, role, created_at DESC
"""
_BEGIN = """
    INSERT INTO copies (storage, key, file_id, size, lease)
    SELECT * FROM unnest($1::text[], $2::text[], $3::uuid[], $4::bigint[], $5::uuid[]) ON CONFLICT DO NOTHING
"""
_UNWANTED = "INSERT INTO copies (storage, key, file_id, unwanted) VALUES ($1, $2, $3, true) ON CONFLICT DO NOTHING"
_IS_IT = "(copies.storage, key) = (good.storage, good_key)"
_FINISH = f"""
    UPDATE copies SET unwanted = NOT {_IS_IT},
        condition = CASE WHEN {_IS_IT} THEN 'good' ELSE condition END,
        checked_at = CASE WHEN {_IS_IT} THEN now() ELSE checked_at END,
        size = CASE WHEN {_IS_IT} THEN good.size ELSE copies.size END
    FROM unnest($1::text[], $2::text[], $3::uuid[], $4::bigint[]) AS good (storage, good_key, file_id, size)
    WHERE copies.file_id = good.file_id AND copies.file_id = ANY($3)
    AND split_part(copies.storage, '-', 1) = split_part(good.storage, '-', 1)
"""
# A row that is locked is being replaced or deleted, and waiting for it could deadlock with its batch.
_READ = """
    UPDATE copies SET checked_at = now() WHERE (storage, key) IN (
        SELECT storage, key FROM copies JOIN unnest($1::text[], $2::text[]) AS read (storage, key) USING (storage, key)
        WHERE key = ANY($2) FOR NO KEY UPDATE OF copies SKIP LOCKED
    ) AND key = ANY($2)
"""
_FOUND = """
    UPDATE copies SET condition = $3, checked_at = now()
    WHERE storage = $1 AND key = $2 AND condition <> $3 AND NOT unwanted RETURNING true
"""


@dataclass(frozen=True)
class Copy:
    file_id: UUID
    storage: str
    key: str
    condition: Condition = Condition.PENDING
    unwanted: bool = False
    checked_at: datetime | None = None
    size: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "condition", Condition(self.condition))  # a row has it as text

    @property
    def role(self) -> str:
        return role_of(self.storage)

    @property
    def counts(self) -> bool:
        """Whether the node relies on it, or would if it were good."""
        return self.condition != Condition.PENDING and not self.unwanted

    @property
    def is_good(self) -> bool:
        return self.condition == Condition.GOOD

    def place_in(self, storages: Storages) -> Place:
        return Place(storages.reach(self.storage), self.key)


async def recorded(database: Database, file_id: UUID) -> list[Copy]:
    """Every copy, the best first."""
    return [Copy(**row) for row in await database.look_up(_OF_FILES, file_id)]


async def kept(database: Database, file_id: UUID, role: str) -> list[Copy]:
    """The copies that count, in all the archives or in all the backups, the best first."""
    return [copy for copy in await recorded(database, file_id) if copy.counts and copy.role == role]


async def archived(database: Database, file_id: UUID) -> Copy:
    """The best copy in an archive."""
    for copy in await kept(database, file_id, "archive"):
        return copy
    raise Absence("no copy in the archive is recorded")


async def unrecorded(storages: Storages, names: Iterable[str], file_id: UUID) -> list[Copy]:
    """Objects of this file that the storages hold and the database does not know, as after a restore."""
    # The storages come first, since a row is older than its object.
    listings = {name: await in_thread(storages[name].scan, body_prefix(file_id)) for name in names}
    known = {(copy.storage, copy.key) for copy in await recorded(storages.database, file_id)}
    found = [Copy(file_id, name, each.key, size=each.size) for name in listings for each in listings[name].entries]
    return [copy for copy in found if (copy.storage, copy.key) not in known]


def begin(task: Task, copy: Copy) -> Changes:
    return bulk_change(_BEGIN, copy.storage, copy.key, copy.file_id, copy.size, task.lease)


async def record_as_unwanted(sql: Sql, copy: Copy) -> None:
    await sql.execute(_UNWANTED, copy.storage, copy.key, copy.file_id)


def finish(copy: Copy) -> Changes:
    """Record a copy as good, in place of the file's other copies of that role. The task must lock the file."""
    return bulk_change(_FINISH, copy.storage, copy.key, copy.file_id, copy.size)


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
    if copy.is_good:
        await storages.database.execute_with_others(_READ, copy.storage, copy.key)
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
