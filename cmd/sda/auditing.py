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
from sda_common.storage.layout import body_key

# A file that is still submitted, or about to lose its body, may have a copy or not.
_SELECT = """
    SELECT id, body_size, state = 'submitted' OR body_sha256 IS NOT NULL OR backup_copy IS NOT NULL AS may_have_one,
        body_sha256 IS NOT NULL AND state IN ('archived', 'verified', 'ready', 'failed') AS in_archive,
        state = 'ready' AND backup_copy <> 'pending' AS in_backup,
        EXISTS (SELECT FROM headers WHERE file_id = id) AS has_header
    FROM files
"""
_PAGE = f"{_SELECT} WHERE id > $1 ORDER BY id LIMIT 10000"
_ONE = f"{_SELECT} WHERE id = $1"

Problem = Literal["missing", "wrong size", "no header", "left over", "unknown"]


class Mismatch(BaseModel):
    storage: str
    key: str
    problem: Problem
    file_id: UUID | None = None


REMEDIES: dict[Problem, str] = {
    "missing": "`sda fixity check FILE_ID` makes it again from a good copy.",
    "wrong size": "`sda fixity check FILE_ID` makes it again from a good copy.",
    "no header": "The body cannot be read without its header. Take that from a catalog or a backup of the database.",
    "left over": "Its file has been cancelled or rejected, or was never archived whole. It can be removed.",
    "unknown": "Keep it: the database may be older than the storage. Look for its ID in a newer catalog.",
}


async def audit(database: Database, name: str, storage: Storage) -> list[Mismatch]:
    listing = await in_thread(storage.scan)  # before the database is read: a row is always older than its body
    if listing.unreadable:
        raise SdaError(f"Cannot list {listing.unreadable[0]} in the {name}.")
    sizes = {entry.key: entry.size for entry in listing.entries}
    found = []
    async for row in paged(database, _PAGE, UUID(int=0)):
        key = body_key(row["id"])
        if _problem(name, row, sizes.pop(key, None)):
            # The node is at work, so look at both again before calling it a fault.
            size, [row] = await in_thread(_size, storage, key), await database.fetch(_ONE, row["id"])
            if problem := _problem(name, row, size):
                found.append(Mismatch(storage=name, key=key, problem=problem, file_id=row["id"]))
    return found + [Mismatch(storage=name, key=printable(key), problem="unknown") for key in sorted(sizes)]


def _problem(name: str, row: Record, size: int | None) -> Problem | None:
    if not row[f"in_{name}"]:
        return "left over" if size is not None and not row["may_have_one"] else None
    if size != row["body_size"]:
        return "missing" if size is None else "wrong size"
    return "no header" if name == "archive" and not row["has_header"] else None


def _size(storage: Storage, key: str) -> int | None:
    with suppress(Missing):
        return storage.stat(key).size
    return None
