"""The receipt of an erasure: what has been removed where and when, what is still to be, and what is beyond reach."""

from datetime import datetime
from uuid import UUID

from pydantic import BaseModel

from sda_common.database.connection import Database, Sql

_ADD = """
    INSERT INTO receipt_lines (file_id, is_removed, what, place, key, detail) VALUES ($1, $2, $3, $4, $5, $6)
    ON CONFLICT DO NOTHING
"""
_ERASURES = """
    SELECT id, accession_id, username AS user, filepath, erased_at, erased_by, erased_because AS reason FROM files
    WHERE id = ANY($1) AND erased_at IS NOT NULL ORDER BY erased_at
"""
# A copy that was locked may have been removed since.
_LINES = """
    SELECT * FROM (
        SELECT DISTINCT ON (file_id, what, place, key) * FROM receipt_lines WHERE file_id = ANY($1)
        ORDER BY file_id, what, place, key, is_removed DESC
    ) AS latest ORDER BY at
"""
_PENDING = """
    SELECT * FROM (
        SELECT file_id, 'body' AS what, storage AS place, CASE WHEN condition <> 'pending' THEN key ELSE '' END AS key,
            'sda-janitor removes it once it reaches the storage' AS detail, key AS stored_as
        FROM copies JOIN storages ON name = storage
        WHERE file_id = ANY($1) AND (location IS NOT NULL OR condition <> 'pending')
        UNION ALL
        SELECT file_id, 'upload', 'inbox', inbox_path, coalesce(reason, 'sda-mapper has yet to look for it'), inbox_path
        FROM tasks WHERE file_id = ANY($1) AND kind = 'clear' AND status <> 'done'
        UNION ALL
        SELECT files.id, 'header', name, '', 'sda-janitor has yet to write the catalogs again', '' FROM files, storages
        WHERE files.id = ANY($1) AND role = 'catalog' AND marked_at IS NOT NULL
        AND erased_at > coalesce(erased_until, 'epoch')
    ) AS pending WHERE NOT EXISTS (
        SELECT FROM receipt_lines AS line WHERE NOT is_removed
        AND (line.file_id, line.what, line.place, line.key) = (pending.file_id, pending.what, pending.place, stored_as)
    )
"""


class Line(BaseModel):
    at: datetime | None = None
    what: str
    place: str
    key: str
    detail: str | None

    @property
    def where(self) -> str:
        return f"{self.place}: {self.key}" if self.key else self.place


class Receipt(BaseModel):
    id: UUID
    accession_id: str | None
    user: str
    filepath: str
    erased_at: datetime
    erased_by: str | None
    reason: str | None
    removed: list[Line] = []
    pending: list[Line] = []
    """What the daemons have yet to remove, or to look for."""
    beyond_reach: list[Line] = []

    def lines(self) -> list[tuple[str, Line]]:
        parts = {"removed": self.removed, "pending": self.pending, "beyond reach": self.beyond_reach}
        return [(outcome, line) for outcome, lines in parts.items() for line in lines]


async def removed(database: "Database | Sql", file_id: UUID, what: str, place: str, key: str = "") -> None:
    await database.execute(_ADD, file_id, True, what, place, key, None)


async def beyond_reach(database: "Database | Sql", file_id: UUID, what: str, place: str, key: str, why: str) -> None:
    await database.execute(_ADD, file_id, False, what, place, key, why)


async def of(database: Database, file_ids: list[UUID]) -> list[Receipt]:
    """Of those among the files that have been erased."""
    receipts = {row["id"]: Receipt(**row) for row in await database.fetch(_ERASURES, file_ids)}
    # What is pending comes first, so that nothing which is removed meanwhile is missing from both lists.
    for row in await database.fetch(_PENDING, list(receipts)):
        receipts[row["file_id"]].pending.append(Line(**row))
    for row in await database.fetch(_LINES, list(receipts)):
        receipt = receipts[row["file_id"]]
        (receipt.removed if row["is_removed"] else receipt.beyond_reach).append(Line(**row))
    return list(receipts.values())
