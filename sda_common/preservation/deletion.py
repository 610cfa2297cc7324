"""The one function that deletes a finished object, and the whole rule for when it may.

The node never destroys a last copy of a body or a header that has had an accession ID, unless an operator erases it.
So whatever may be such a copy goes only right after another copy has been read back from its storage. Nothing at all
goes while the database is older than the storages, since it does not know what has had an accession ID.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import ClassVar

from sda_common import pipeline, tasks
from sda_common.concurrency import in_thread
from sda_common.database.connection import Database, Sql
from sda_common.errors import SdaError, is_storable
from sda_common.files import records
from sda_common.files.records import IS_PROTECTED, File
from sda_common.preservation import copies, receipts
from sda_common.preservation.copies import Copy
from sda_common.preservation.storages import Storages
from sda_common.states import Condition, State
from sda_common.storage.base import Entry, Locked, Storage
from sda_common.storage.bodies import Meter
from sda_common.storage.read_only import ReadOnly

_DONE_WITH_THE_INBOX = (State.READY, State.REJECTED, State.CANCELLED)

# A pending copy can be finished only under the lease that began it.
_IS_SPARE = """(
    unwanted OR condition = 'pending' AND NOT EXISTS (
        SELECT FROM tasks WHERE tasks.lock = copies.file_id::text AND tasks.lease = copies.lease
    )
)"""
_HAS_A_SUCCESSOR = """EXISTS (
    SELECT FROM copies AS other
    WHERE other.file_id = copies.file_id AND other.condition = 'good' AND NOT other.unwanted
    AND split_part(other.storage, '-', 1) = split_part(copies.storage, '-', 1)
)"""
_WITH_FILES = "FROM copies JOIN files ON files.id = file_id"
_JUDGE = f"""
    SELECT key, storage, {_IS_SPARE} AS is_spare, {IS_PROTECTED} AS is_protected, erased_at IS NOT NULL AS is_erased
    {_WITH_FILES} WHERE key = ANY($1)
"""
_SPARE = f"""
    SELECT {copies.COLUMNS} {_WITH_FILES}
    WHERE storage = $1 AND (unwanted OR condition = 'pending') AND {_IS_SPARE}
    AND {IS_PROTECTED} = $2 AND (NOT $2 OR {_HAS_A_SUCCESSOR}) ORDER BY random() LIMIT 1000
"""
_FORGET_COPIES = """
    DELETE FROM copies WHERE key = ANY($2) AND (storage, key) IN (SELECT * FROM unnest($1::text[], $2::text[]))
"""

_CATALOGUED_MAPPING = """
    SELECT created_at FROM tasks WHERE kind = 'clear' AND status = 'open' AND file_id = $1
    AND created_at < (SELECT max(taken_at) FROM stored_catalogs)
"""
# This tells the inbox daemon that the removal is not the uploader's. The upload may not have been announced yet.
_NOTE_AS_CLEARED = """
    INSERT INTO inbox_entries (inbox_path, sha256, version, cleared) VALUES ($1, $2, $3, true)
    ON CONFLICT (inbox_path) DO UPDATE SET cleared = true, version = $3 WHERE inbox_entries.sha256 = $2
"""

_IS_NEEDED = f"""
    SELECT EXISTS (SELECT FROM tasks WHERE status = 'open' AND kind = 'trigger' AND inbox_path = $1) OR EXISTS (
        SELECT FROM (SELECT $1 AS inbox_path, $2::text AS version) AS given
        LEFT JOIN inbox_entries USING (inbox_path, version),
        LATERAL (SELECT inbox_path, version, username, coalesce(sha256, $3) AS sha256) AS upload,
        LATERAL ({records.FILE_OF_UPLOAD}) AS file WHERE needs_it
    )
"""

_NEWEST_CATALOG = """
    SELECT name FROM stored_catalogs WHERE taken_at > (SELECT taken_at FROM stored_catalogs WHERE name = $1)
    ORDER BY taken_at DESC LIMIT 1
"""
_FORGET_CATALOG = "DELETE FROM stored_catalogs WHERE name = $1"


class StillNeeded(SdaError):
    """The rule forbids the deletion, for the reason that this gives."""


class NoGoodCopy(StillNeeded):
    pass


@dataclass(frozen=True)
class Upload:
    """The version of an object in the inbox that is known to hold a mapped file's bytes."""

    storage: ClassVar[str] = "inbox"
    file: File
    entry: Entry


@dataclass(frozen=True)
class ErasedUpload:
    """What the inbox has of an erased file at one path: older versions, and the object if it has the file's bytes."""

    storage: ClassVar[str] = "inbox"
    file: File
    key: str
    entry: Entry | None


@dataclass(frozen=True)
class UnpackedBundle:
    """A zip or tar whose members all lie in the inbox beside it, so that it is the only copy of nothing."""

    storage: ClassVar[str] = "inbox"
    entry: Entry


@dataclass(frozen=True)
class UnwantedUpload:
    """One version of anything in the inbox, which an operator has chosen for removal."""

    storage: ClassVar[str] = "inbox"
    key: str
    version: str


@dataclass(frozen=True)
class Catalog:
    storage: ClassVar[str] = "catalog"
    key: str


@dataclass(frozen=True)
class CatalogVersions:
    """What a bucket keeps of a catalog from before it was written again without some erased files."""

    storage: ClassVar[str] = "catalog"
    key: str


@dataclass(frozen=True)
class Replaced:
    """A copy whose successor the caller has read back just now, so that it need not be read once more."""

    copy: Copy
    successor: Copy

    @property
    def storage(self) -> str:
        return self.copy.storage


Target = Copy | Replaced | Upload | ErasedUpload | UnpackedBundle | UnwantedUpload | Catalog | CatalogVersions


async def delete(storages: Storages, target: Target, meter: Meter = iter) -> None:
    """Delete an object and its record. Raises StillNeeded or DatabaseIsOlder if it has to stay."""
    database, storage = storages.database, storages[target.storage]
    if isinstance(storage, ReadOnly):
        raise StillNeeded(f"the {target.storage} is read-only")
    await storages.require_current_database(*dict.fromkeys([target.storage, *storages.witnesses()]))
    match target:
        case Copy():
            await _delete_copy(storages, target, None, meter)
        case Replaced(copy, successor):
            await _delete_copy(storages, copy, successor, meter)
        case ErasedUpload():
            await _delete_erased_upload(storages, target)
        case Upload(file, entry):
            mapped_at = await _require_catalogued(database, file)
            await _require_good_copy(storages, file, "archive", meter)
            await database.transact(lambda sql: _require_not_submitted_again(sql, file, entry))
            await storages.stamp("inbox", unless_since=mapped_at)  # an older database would miss the upload
            await in_thread(storage.delete, entry.key, entry.version)
        case UnpackedBundle(entry):
            await in_thread(storage.delete, entry.key, entry.version)
        case UnwantedUpload():
            await _delete_unwanted_upload(storages, target)
        case Catalog(key):
            await _require_newer_catalog(database, storage, key)
            await in_thread(storage.delete, key)
            await database.execute(_FORGET_CATALOG, key)
        case CatalogVersions(key):
            await in_thread(storage.delete_older_versions, key)


def clear_uploads(condition: str, *, erased: bool = False) -> str:
    """SQL that has the uploads of these mapped or erased files removed. Any that had to stay are tried again now.

    A mapped file's new task waits for the janitor, which makes it due once a catalog holds the file's header.
    """
    which = "erased_at IS NOT NULL" if erased else "state = 'ready' AND NOT inbox_cleared"
    due_at = "now()" if erased else "NULL"
    return f"""
        {tasks.add_for_files(pipeline.CLEAR, f"{which} AND {condition}", inbox_path="inbox_path", due_at=due_at)}
        ON CONFLICT (file_id, kind) WHERE status = 'open' AND lock IS NOT NULL AND subject IS NULL
        DO UPDATE SET due_at = clock_timestamp() WHERE coalesce(tasks.due_at, excluded.due_at) IS NOT NULL
    """


async def spare_copies(database: Database, name: str, *, protected: bool) -> list[Copy]:
    """Some of a storage's copies that may be deletable. For a `protected` one, that takes reading its successor."""
    return [Copy(**row) for row in await database.fetch(_SPARE, name, protected)]


async def _delete_copy(storages: Storages, copy: Copy, read_back: Copy | None, meter: Meter) -> None:
    database, storage = storages.database, storages[copy.storage]
    verdict = next((row for row in await database.look_up(_JUDGE, copy.key) if row["storage"] == copy.storage), None)
    if not (verdict and verdict["is_spare"]):
        raise StillNeeded("the copy is not recorded as unwanted")
    if verdict["is_protected"] and await in_thread(storage.exists, copy.key):
        await _require_successor(storages, copy, read_back, meter)
    if copy.condition == Condition.PENDING:
        await in_thread(storage.abort_writes, copy.key)
    async with _on_the_receipt(storages, copy) if verdict["is_erased"] else nullcontext():
        await in_thread(storage.delete, copy.key)
    await database.execute_with_others(_FORGET_COPIES, copy.storage, copy.key)


@asynccontextmanager
async def _on_the_receipt(storages: Storages, copy: Copy) -> AsyncIterator[None]:
    """For the deletion of an erased file's copy."""
    database = storages.database
    # A restored database does not know every copy, and an old catalog's header opens them.
    for other in await copies.unrecorded(storages, [copy.storage], copy.file_id):
        await database.run(partial(copies.record_as_unwanted, copy=other))
    was_there = copy.condition != Condition.PENDING or await in_thread(storages[copy.storage].exists, copy.key)
    try:
        yield
    except Locked as why:
        await receipts.beyond_reach(database, copy.file_id, "body", copy.storage, copy.key, str(why))
        raise
    if was_there:
        await receipts.removed(database, copy.file_id, "body", copy.storage, copy.key)


async def _delete_erased_upload(storages: Storages, upload: ErasedUpload) -> None:
    database, inbox, line = storages.database, storages["inbox"], (upload.file.id, "upload", "inbox", upload.key)
    if upload.file.erased_at is None:
        raise StillNeeded("the file has not been erased")
    if upload.entry and await _is_needed(database, upload.key, upload.entry.version, upload.file.encrypted.sha256):
        raise StillNeeded(f"another file, which has not been erased, needs the upload {upload.key}")
    try:
        if upload.entry:
            await in_thread(inbox.delete, upload.key, upload.entry.version)
        if await in_thread(inbox.delete_older_versions, upload.key) or upload.entry:
            await receipts.removed(database, *line)
    except Locked as why:
        await receipts.beyond_reach(database, *line, str(why))
        raise


async def _delete_unwanted_upload(storages: Storages, upload: UnwantedUpload) -> None:
    if await _is_needed(storages.database, upload.key, upload.version):
        raise StillNeeded("its file has been submitted, and needs it")
    await in_thread(storages["inbox"].recover, upload.key)  # an earlier try may have died with the file moved aside
    await in_thread(storages["inbox"].delete, upload.key, upload.version)


async def _require_successor(storages: Storages, copy: Copy, read_back: Copy | None, meter: Meter) -> None:
    good = [each for each in await copies.kept(storages.database, copy.file_id, copy.role) if each.is_good]
    if not (read_back and (read_back.storage, read_back.key) in [(each.storage, each.key) for each in good]):
        file = await storages.database.run(lambda sql: records.get(sql, copy.file_id))
        assert file
        await _require_good_copy(storages, file, copy.role, meter)


async def _require_good_copy(storages: Storages, file: File, role: str, meter: Meter) -> None:
    for copy in await copies.kept(storages.database, file.id, role):
        if await copies.read_back(storages, file, copy, meter):
            return
    raise NoGoodCopy(f"the {role} has no good copy of the body")


async def _require_catalogued(database: Database, file: File) -> datetime:
    """The upload holds the only header beside the database's, until a catalog has it. Returns the mapping's time."""
    mapped_at: datetime | None = await database.fetchval(_CATALOGUED_MAPPING, file.id)
    if mapped_at is None:
        raise StillNeeded("no catalog has been written since its mapping")
    return mapped_at


async def _require_not_submitted_again(sql: Sql, file: File, entry: Entry) -> None:
    """The same upload may have been submitted again, as another file that has yet to be archived from it."""
    for other in await records.lock_path(sql, file.inbox_path):
        if other.state not in _DONE_WITH_THE_INBOX and not other.encrypted.contradicts(file.encrypted):
            raise StillNeeded("it has been submitted again, as a file that is not ready yet")
    await sql.execute(_NOTE_AS_CLEARED, file.inbox_path, file.encrypted_sha256, entry.version)


async def _is_needed(database: Database, key: str, version: str, sha256: str | None = None) -> bool:
    """The upload of a file that has an accession ID goes only after its mapping, as an Upload, or by its erasure.

    `sha256` is for an upload that our inbox daemon may not have hashed.
    """

    async def ask(sql: Sql) -> bool:
        await records.lock_path(sql, key)
        return bool(await sql.fetchval(_IS_NEEDED, key, version, sha256))

    return is_storable(key) and await database.transact(ask)  # no file can have a path that cannot be stored


async def _require_newer_catalog(database: Database, storage: Storage, key: str) -> None:
    """A catalog that this database did not write has no row, and so is never deleted."""
    newest = await database.fetchval(_NEWEST_CATALOG, key)
    if not (newest and await in_thread(storage.exists, newest)):
        raise StillNeeded("no newer catalog is there")
