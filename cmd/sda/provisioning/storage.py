"""Giving a storage its identity: for the first time, or because it takes the place of one that is lost."""

from collections.abc import Mapping
from contextlib import closing, suppress
from uuid import UUID, uuid4

from sda_common.actions import action_log
from sda_common.concurrency import in_thread
from sda_common.database.connection import Database, Sql
from sda_common.errors import Outage, SdaError
from sda_common.preservation.storages import describe_storage, sample_again
from sda_common.storage import load_storage
from sda_common.storage.base import IDENTITY, STAMP, Storage
from sda_common.storage.names import WITH_COPIES, names_in, prefix_of, role_of
from sda_common.storage.read_only import ReadOnly
from sda_common.storage.settings import settings_of

_SAMPLE = 100
_BATCH = 5000

_ADD = "INSERT INTO storages (name, role) VALUES ($1, $2) ON CONFLICT DO NOTHING"
_ROW = "SELECT identity::text, marked_at IS NOT NULL FROM storages WHERE name = $1"
_OWNER_OF = "SELECT name FROM storages WHERE identity::text = $1"
_MARKED = "UPDATE storages SET identity = $2, marked_at = clock_timestamp() WHERE name = $1"
_UNMARKED = (
    "UPDATE storages SET identity = $2, marked_at = NULL, found_stamp = NULL, sample_keys = '{}' WHERE name = $1"
)
# The keys that the database expects in a storage, the newest first.
_EXPECTED = {
    "inbox": """
        SELECT inbox_path FROM (
            SELECT inbox_path, now() AS created_at FROM inbox_entries WHERE NOT cleared UNION ALL
            SELECT inbox_path, created_at FROM files
            WHERE state IN ('submitted', 'archived', 'verified', 'ready') AND NOT inbox_cleared
        ) AS uploads GROUP BY inbox_path ORDER BY max(created_at) DESC
    """,
    "catalog": "SELECT name FROM stored_catalogs ORDER BY taken_at DESC",
}
_EXPECTED_COPIES = """
    SELECT key FROM copies WHERE storage = $1 AND condition = 'good' AND NOT unwanted ORDER BY created_at DESC
"""
_LOSE_COPIES = """
    UPDATE copies SET condition = 'missing', checked_at = now()
    WHERE storage = $1 AND key = ANY($2) AND condition = 'good'
"""


async def prepare(database: Database, environment: Mapping[str, str]) -> list[str]:
    """Mark each storage that has never been marked, and return their names. Raises if any is not the node's."""
    marked, complaints = [], []
    for name in dict.fromkeys(["inbox", *(names_in(environment, "archive") or ["archive"]), *names_in(environment)]):
        try:
            if await prepare_one(database, environment, name):
                marked.append(name)
        except (NotOurs, Outage) as complaint:
            complaints.append(str(complaint).removesuffix(".") + ".")
    if complaints:
        raise NotOurs(" ".join(complaints))
    return marked


async def prepare_one(database: Database, environment: Mapping[str, str], name: str) -> bool:
    """Say whether it has been marked now."""
    with closing(load_storage(name, environment)) as storage:
        await register(database, name)
        is_marked_now = await _prepare(database, name, storage)
        await describe_storage(database, name, settings_of(name, environment), await in_thread(storage.room))
    return is_marked_now


async def register(database: Database, name: str) -> None:
    await database.execute(_ADD, name, role_of(name))


async def replace(database: Database, environment: Mapping[str, str], name: str, actor: str) -> int:
    """Take what is at a storage's location for that storage from now on. Returns how many expected objects it lacks."""
    with closing(load_storage(name, environment)) as storage:
        await register(database, name)
        [(ours, _)], found = await database.fetch(_ROW, name), await in_thread(storage.read_mark, IDENTITY)
        if found not in (None, ours):
            raise NotOurs(await _has_another_identity(database, name, storage, found))
        listing = await in_thread(storage.scan)
        for folder in listing.unreadable:
            raise SdaError(f"Cannot list {folder} in {storage.location}.")
        if found is None:  # the old one gets no second life if it turns up again
            await database.execute(_UNMARKED, name, ours := str(uuid4()))
        there = {entry.key for entry in listing.entries}
        absent = [key for key in await _expected_in(database, name) if key not in there]
        for start in range(0, len(absent), _BATCH):
            await database.execute(_LOSE_COPIES, name, absent[start : start + _BATCH])
        if not isinstance(storage, ReadOnly):
            await in_thread(_mark, storage, ours)

    async def record(sql: Sql) -> None:
        await (sample_again(sql, name) if isinstance(storage, ReadOnly) else sql.execute(_MARKED, name, ours))
        await action_log.record(sql, actor, "replace storage", f"{name}: {storage.location}")

    await database.transact(record)
    return len(absent)


class NotOurs(SdaError):
    """What is at a storage's location is not that storage, or cannot be shown to be."""


async def _prepare(database: Database, name: str, storage: Storage) -> bool:
    [(ours, is_marked)], found = await database.fetch(_ROW, name), await in_thread(storage.read_mark, IDENTITY)
    if found == ours:
        if not is_marked:  # an earlier run was cut off, or another is under way
            await database.execute(_MARKED, name, ours)
        return False

    expected = [] if is_marked else await _expected_in(database, name, _SAMPLE)
    holds_our_files = await in_thread(lambda: any(map(storage.exists, expected)))
    if found is not None:
        # A database that was saved before the storage was marked, or made from such a catalog, learns its identity.
        if not (holds_our_files and _is_uuid(found)) or await database.fetchval(_OWNER_OF, found):
            raise NotOurs(await _has_another_identity(database, name, storage, found))
        await database.execute(_MARKED, name, found)
        return True

    if_lost = f"If the {name} is lost and this is to take its place, run `sda storage replace {name}`."
    if is_marked:
        raise NotOurs(f"{storage.location} lacks the identity of the {name}. Mount the right one. {if_lost}")
    if expected and not holds_our_files:
        raise NotOurs(f"The database knows of files in the {name}, and {storage.location} has none of them. {if_lost}")
    if isinstance(storage, ReadOnly):
        return False
    # Another project's server may have been taking uploads before the node came.
    if not expected and name != "inbox" and (await in_thread(storage.scan, "", 1)).entries:
        advice = f"If it is meant to be the {name}, run `sda storage replace {name}`."
        if role_of(name) in WITH_COPIES:
            advice += f" If it is another system's, set {prefix_of(name)}READ_ONLY=true, and run `sda import`."
        raise NotOurs(f"{storage.location} holds files that this node has not written. {advice}")
    await in_thread(_mark, storage, ours)
    await database.execute(_MARKED, name, ours)
    return True


async def _expected_in(database: Database, name: str, limit: int | None = None) -> list[str]:
    if name in _EXPECTED:
        rows = await database.fetch_unhurried(f"{_EXPECTED[name]} LIMIT $1", limit)
    else:
        rows = await database.fetch_unhurried(f"{_EXPECTED_COPIES} LIMIT $2", name, limit)
    return [key for (key,) in rows]


def _mark(storage: Storage, identity: str) -> None:
    if storage.read_mark(STAMP) is None:  # it takes its room now, so that a full inbox can be stamped and cleared
        storage.write_mark(STAMP, "never")
    storage.write_mark(IDENTITY, identity)


async def _has_another_identity(database: Database, name: str, storage: Storage, found: str) -> str:
    if owner := await database.fetchval(_OWNER_OF, found):
        return f"{storage.location} is the node's {owner}, and cannot be its {name} too."
    return (
        f"{storage.location} has the identity of another storage than this database's {name}. Mount the right one, or "
        "if the database is new, run `sda catalog restore`. Only if no node uses it, remove .sda/identity from it and "
        f"run `sda storage replace {name}`."
    )


def _is_uuid(text: str) -> bool:
    with suppress(ValueError):
        return str(UUID(text)) == text
    return False
