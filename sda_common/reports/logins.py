"""The record of SFTP logins, for security staff. The log has none, since it must not name users."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel

from sda_common.database.connection import Database

KEPT_FOR = timedelta(days=90)

_RECORD = "INSERT INTO logins (at, username, address, method, accepted) VALUES ($1, $2, $3, $4, $5)"
_LIST = """
    SELECT at, username AS user, address, method, accepted FROM logins WHERE $1::text IS NULL OR username = $1
    ORDER BY at DESC LIMIT $2 OFFSET $3
"""


class Login(BaseModel):
    at: datetime
    user: str | None
    """None if the directory does not know the name, which may be a mistyped password."""
    address: str
    method: Literal["password", "key"]
    accepted: bool


async def record(database: Database, login: Login) -> None:
    await database.execute(_RECORD, login.at, login.user, login.address, login.method, login.accepted)


async def list_logins(database: Database, user: str | None, limit: int | None, offset: int) -> list[Login]:
    return [Login(**row) for row in await database.fetch(_LIST, user, limit, offset)]
