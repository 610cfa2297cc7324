"""Comparing the database with the storage, both ways, by names and sizes. Nothing is read or changed."""

from contextlib import suppress
from typing import Literal
from uuid import UUID

from asyncpg import Record
from pydantic import BaseModel

from sda_common.concurrency import in_thread
from sda_common.database.connection import Database, paged
from sda_common.errors import SdaError, printable
from sda_common.storage.base import Missing, Storage
from sda_common.storage.layout import file_id_of
from sda_common.storage.names import role_of
from sda_common.storage.read_only import ReadOnly

# A copy that is being written, or is about to be deleted, may be there or not.
_SELECT = """
    SELECT key AS id, file_id, body_size,
        condition <> 'pending' AND NOT unwanted AND body_size IS NOT NULL AS is_expected,
        EXISTS (SELECT FROM headers WHERE headers.file_id = copies.file_id) AS has_header
    FROM copies JOIN files ON files.id = file_id WHERE storage = $2
"""
_PAGE = f"{_SELECT} AND key > $1 ORDER BY key LIMIT 10000"
_ONE = f"{_SELECT} AND key = $1"

Problem = Literal["missing", "wrong size", "no header", "unknown"]


class Mismatch(BaseModel):
    storage: str
    key: str
    problem: Problem
    file_id: UUID | None = None


REMEDIES: dict[Problem, str] = {
    "missing": "`sda fixity check FILE_ID` makes it again from a good copy.",
    "wrong size": "`sda fixity check FILE_ID` makes it again from a good copy.",
    "no header": "The body cannot be read without its header. `sda catalog restore` brings that back from a catalog.",
    "unknown": "Keep it: the database may be older than the storage. `sda catalog restore` merges the newest catalog, "
    "and `sda fixity check FILE_ID` records a good copy of a file that the database knows.",
}


async def audit(database: Database, name: str, storage: Storage) -> list[Mismatch]:
    listing = await in_thread(storage.scan)  # before the database is read: a row is always older than its object
    for folder in listing.unreadable:
        raise SdaError(f"Cannot list {folder} in the {name}.")
    sizes = {entry.key: entry.size for entry in listing.entries}
    found = []
    async for seen in paged(database, _PAGE, "", name):
        key = seen["id"]
        if _problem(name, seen, sizes.pop(key, None)):
            # The node is at work, so look at both again before calling it a fault.
            size = await in_thread(_size, storage, key)
            for row in await database.fetch(_ONE, key, name):
                if problem := _problem(name, row, size):
                    found.append(Mismatch(storage=name, key=key, problem=problem, file_id=row["file_id"]))
    if isinstance(storage, ReadOnly):  # it may hold another system's files
        return found
    for key in sorted(sizes):
        if await in_thread(storage.exists, key):  # the node may have deleted it, and its row, meanwhile
            found.append(Mismatch(storage=name, key=printable(key), problem="unknown", file_id=file_id_of(key)))
    return found


def _problem(name: str, row: Record, size: int | None) -> Problem | None:
    if not row["is_expected"]:
        return None
    if size != row["body_size"]:
        return "missing" if size is None else "wrong size"
    return "no header" if role_of(name) == "archive" and not row["has_header"] else None


def _size(storage: Storage, key: str) -> int | None:
    with suppress(Missing):
        return storage.stat(key).size
    return None
