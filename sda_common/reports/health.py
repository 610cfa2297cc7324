"""How well the archive is keeping."""

from datetime import datetime

from pydantic import BaseModel

from sda_common.database.connection import Database
from sda_common.files.records import COLUMNS, IS_PRESERVED, IS_PROVEN, File
from sda_common.reports.lookup import FileView

HAS_DAMAGE = f"{IS_PRESERVED} AND (archive_copy <> 'good' OR backup_copy <> 'good' OR decrypt_fault IS NOT NULL)"
_HEALTH = f"""
    SELECT
        count(*) AS damaged,
        count(*) FILTER (
            WHERE decrypt_fault IS NOT NULL OR archive_copy <> 'good' AND backup_copy IS DISTINCT FROM 'good'
        ) AS unreadable,
        (SELECT coalesce(sum(files), 0) FROM tallies WHERE state = 'ready' AND backup_copy IS NULL) AS without_backup,
        (SELECT count(*) FROM files WHERE {IS_PRESERVED} AND check_failed_at IS NOT NULL) AS unchecked,
        (SELECT min(coalesce(checked_at, state_since)) FROM files WHERE {IS_PROVEN}) AS oldest_check,
        (SELECT coalesce(sum(files), 0) FROM tallies WHERE is_unproven) AS unproven,
        (SELECT max(taken_at) FROM stored_catalogs) AS last_catalog,
        database_is_older()
    FROM files WHERE {HAS_DAMAGE}
"""
_DAMAGED = f"SELECT {COLUMNS} FROM files WHERE {HAS_DAMAGE} ORDER BY checked_at DESC, id LIMIT $1 OFFSET $2"


class Health(BaseModel):
    """The counts are of the files that have an accession ID and a body, whether they are ready or cancelled."""

    damaged: int
    """With any bad copy."""
    unreadable: int
    """Of those, with no good one, or found not to decrypt."""
    unchecked: int
    """Whose last scheduled check could not be finished."""
    unproven: int
    """That have been imported, and that verify has yet to decrypt."""
    without_backup: int
    """Of the ready ones alone."""
    oldest_check: datetime | None
    """A file's verification counts as its first check."""
    last_catalog: datetime | None
    database_is_older: bool


async def health(database: Database) -> Health:
    return Health(**(await database.fetch(_HEALTH))[0])


async def damaged(database: Database, limit: int | None, offset: int = 0) -> list[FileView]:
    return [FileView.of(File.of(row)) for row in await database.fetch(_DAMAGED, limit, offset)]
