"""The record of uploaders' logins, for security staff. The log has none, since it must not name users."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel

from sda_common.database.connection import Database
from sda_common.reports import search

Method = Literal["password", "key", "web password", "openid"]
"""The first two are SFTP's. The others are those of the dashboard and `sda login`."""

KEPT_FOR = timedelta(days=90)

_LIST = """
    SELECT at, username AS user, address, method, accepted FROM logins WHERE $1::text[] IS NULL OR username = ANY($1)
    ORDER BY at DESC LIMIT $2 OFFSET $3
"""


class Login(BaseModel):
    at: datetime
    user: str | None
    """None if the directory does not know the name, which may be a mistyped password."""
    address: str
    method: Method
    accepted: bool


async def list_logins(database: Database, user: str | None, limit: int | None, offset: int) -> list[Login]:
    users = None if user is None else await search.users_meant_by(database, user)
    return [Login(**row) for row in await database.fetch(_LIST, users, limit, offset)]
