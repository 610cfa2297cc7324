"""Who may log in, how often they may try, and the record of it."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import asyncssh
from cachetools import LRUCache, TTLCache

from inbox.sftp.directory import Account, Directory
from sda_common.central.messages import is_user
from sda_common.database.connection import Database
from sda_common.errors import SdaError
from sda_common.reports import logins
from sda_common.reports.logins import Login
from sda_common.storage.layout import InboxLayout

_MOST_UNRECORDED = 10_000
_SECONDS_TO_FORGET = 300
_SECONDS_TO_REFUSE = 1  # whatever the reason, so that the time does not tell whether a user exists


class Throttled(SdaError):
    def __init__(self) -> None:
        super().__init__("Too many failed logins. Try again in five minutes.")


class Logins:
    """A stranger's guesses can shut a user's password out for a while, but never their key."""

    def __init__(self, directory: Directory, layout: InboxLayout, database: Database) -> None:
        self._database = database
        self._unrecorded = asyncio.Queue[Login](_MOST_UNRECORDED)
        self._directory = directory
        self._layout = layout
        self._failures: TTLCache[tuple[str | None, str | None], int] = TTLCache(100_000, _SECONDS_TO_FORGET)
        self._noted_addresses: TTLCache[str, bool] = TTLCache(100_000, 60)
        self._real_names: LRUCache[str, bool] = LRUCache(100_000)
        self._hashing = asyncio.Semaphore(2)

    async def by_password(self, name: str, address: str, password: str) -> Account | None:
        refusal_time = asyncio.get_running_loop().time() + _SECONDS_TO_REFUSE
        account = await self._account_of(name, address)
        user = account.username if account else name
        limits = {(user, address): 5, (user, None): 50, (None, address): 50}
        async with self._hashing:  # inside it, so that guesses which come all at once are counted too
            if any(self._failures.get(who, 0) >= limit for who, limit in limits.items()):
                self._note_throttled(account.username if account else None, address)
                raise Throttled
            if account is not None and await asyncio.to_thread(account.has_password, password):
                self._failures.pop((user, address), None)
                return account
            for who in limits:
                self._failures[who] = self._failures.get(who, 0) + 1
        self.note(account.username if account else None, address, "password", accepted=False)
        await asyncio.sleep(refusal_time - asyncio.get_running_loop().time())
        return None

    async def by_key(self, name: str, address: str, key: asyncssh.SSHKey) -> Account | None:
        account = await self._account_of(name, address)
        return account if account and account.has_key(key) else None

    def note(self, user: str | None, address: str, method: Literal["password", "key"], *, accepted: bool) -> None:
        """Uploading goes on while the database is away, so the record waits for it in memory."""
        with suppress(asyncio.QueueFull):
            login = Login(at=datetime.now(UTC), user=user, address=address, method=method, accepted=accepted)
            self._unrecorded.put_nowait(login)

    def _note_throttled(self, user: str | None, address: str) -> None:
        """These cost their sender nothing, so one a minute from each address is recorded."""
        if address not in self._noted_addresses:
            self._noted_addresses[address] = True
            self.note(user, address, "password", accepted=False)

    async def keep_recording(self) -> None:
        while True:
            await logins.record(self._database, await self._unrecorded.get())

    async def _account_of(self, name: str, address: str) -> Account | None:
        """An address that keeps trying unknown names gets the directory asked only for known ones."""
        strangers = ("", address)
        if self._failures.get(strangers, 0) >= 200 and name not in self._real_names:
            raise Throttled
        account = await self._directory.account_of(name) if self._has_a_folder(name) else None
        if account and self._has_a_folder(account.username):
            self._real_names[name] = True
            return account
        self._failures[strangers] = self._failures.get(strangers, 0) + 1
        return None

    def _has_a_folder(self, name: str) -> bool:
        with suppress(ValueError):
            return is_user(name) and name.strip(".") != "" and bool(self._layout.folder_of(name))
        return False
