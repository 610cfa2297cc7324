"""The record of what operators have done, which nobody can change."""

from collections.abc import Sequence
from datetime import datetime
from uuid import UUID

from pydantic import BaseModel

from sda_common.database.connection import Database, Sql
from sda_common.errors import is_storable
from sda_common.reports.search import holding

# If the transaction goes on to settle a dead letter, the trigger that notes it finds there whose action that was.
_RECORD = """
    WITH recorded AS (
        INSERT INTO actions (actor, action, target, path)
        SELECT $1, $2, target, (SELECT inbox_path FROM files WHERE id = file_id)
        FROM unnest($3::text[], $4::uuid[]) AS given (target, file_id)
    )
    SELECT set_config('sda.actor', $1, true), set_config('sda.action', $2, true)
"""
_LIST = """
    SELECT at, actor, action, target, path FROM actions
    WHERE $3::text IS NULL OR concat_ws(' ', actor, action, target, path) ~* $3 ORDER BY id DESC LIMIT $1 OFFSET $2
"""


class Action(BaseModel):
    at: datetime
    actor: str
    action: str
    target: str
    path: str | None
    """USER/PATH, if the target is a file."""


async def record(sql: Sql, actor: str, action: str, target: object) -> None:
    await record_many(sql, actor, action, [target])


async def record_many(sql: Sql, actor: str, action: str, targets: Sequence[object]) -> None:
    ids = [target if isinstance(target, UUID) else None for target in targets]
    await sql.execute(_RECORD, actor, action, list(map(str, targets)), ids)


async def list_actions(database: Database, limit: int | None, offset: int, text: str | None = None) -> list[Action]:
    """Newest first. `text` is what the actor, the action, its target or its path holds, in any letter case."""
    if not is_storable(text or ""):
        return []
    return [Action(**row) for row in await database.fetch(_LIST, limit, offset, holding(text))]
