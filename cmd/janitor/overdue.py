"""Asking Central EGA once more for the accession IDs that have not come."""

from datetime import timedelta

from sda_common.database import statements
from sda_common.database.connection import Database, Sql
from sda_common.files import changes
from sda_common.files.records import COLUMNS, File

_OVERDUE = f"""
    SELECT {COLUMNS} FROM files
    WHERE state = 'verified' AND state_since < now() - $1::interval AND NOT EXISTS (
        SELECT FROM tasks WHERE file_id = files.id AND kind = 'files.verified'
        AND (status = 'open' OR ended_at > $2::timestamptz - $1::interval)
    )
    LIMIT 1000
"""


async def ask_again(database: Database, after: timedelta) -> int:
    """For each verified file that has not been asked for within that time. Returns how many there were."""
    began, count = await database.fetchval("SELECT now()"), 0

    async def ask_for_some(sql: Sql) -> int:
        overdue = [File.of(row) for row in await sql.fetch(_OVERDUE, after, began)]
        await statements.execute_together(sql, map(_ask, overdue))
        return len(overdue)

    while asked := await database.transact(ask_for_some):
        count += asked
    return count


def _ask(file: File) -> statements.Changes:
    return changes.note(file.id, "asked again", None, file.correlation_id) + changes.answer(file, file.correlation_id)
