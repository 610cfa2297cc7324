"""Writing the record of logins. Uploading goes on while the database is away, so a login waits for it in memory."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from sda_common.database.connection import Database
from sda_common.reports.logins import Login, Method

_MOST_WAITING = 10_000
_RECORD = "INSERT INTO logins (at, username, address, method, accepted) VALUES ($1, $2, $3, $4, $5)"


class LoginRecord:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting = asyncio.Queue[Login](_MOST_WAITING)

    def note(self, user: str | None, address: str, method: Method, *, accepted: bool) -> None:
        with suppress(asyncio.QueueFull):
            login = Login(at=datetime.now(UTC), user=user, address=address, method=method, accepted=accepted)
            self._waiting.put_nowait(login)

    async def keep_writing(self) -> None:
        while True:
            login = await self._waiting.get()
            await self._database.execute(_RECORD, login.at, login.user, login.address, login.method, login.accepted)
