"""The record of what operators have done, which nobody can change."""

from datetime import datetime

from pydantic import BaseModel

from sda_common.database.connection import Database, Sql

_RECORD = "INSERT INTO actions (actor, action, target) VALUES ($1, $2, $3)"
_LIST = "SELECT at, actor, action, target FROM actions ORDER BY id DESC LIMIT $1 OFFSET $2"


class Action(BaseModel):
    at: datetime
    actor: str
    action: str
    target: str


async def record(sql: Sql, actor: str, action: str, target: object) -> None:
    await sql.execute(_RECORD, actor, action, str(target))


async def list_actions(database: Database, limit: int | None, offset: int) -> list[Action]:
    return [Action(**row) for row in await database.fetch(_LIST, limit, offset)]
