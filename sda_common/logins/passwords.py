"""Checking a password against the user directory, and limiting how often somebody may try."""

import asyncio
from contextlib import suppress

from cachetools import LRUCache, TTLCache

from sda_common.central.messages import is_user
from sda_common.errors import SdaError
from sda_common.logins.directory import Account, Directory
from sda_common.logins.record import LoginRecord
from sda_common.reports.logins import Method
from sda_common.storage.layout import InboxLayout

_SECONDS_TO_FORGET = 300
_SECONDS_TO_REFUSE = 1  # whatever the reason, so that the time does not tell whether a user exists


class Throttled(SdaError):
    def __init__(self) -> None:
        super().__init__("Too many failed logins. Try again in five minutes.")


class Passwords:
    """A stranger's guesses can shut a user's password out for a while, but never their key."""

    def __init__(self, directory: Directory, layout: InboxLayout, record: LoginRecord, method: Method) -> None:
        """A wrong password goes into the `record` under this `method`."""
        self._record = record
        self._method = method
        self._directory = directory
        self._layout = layout
        self._failures: TTLCache[tuple[str | None, str | None], int] = TTLCache(100_000, _SECONDS_TO_FORGET)
        self._noted_addresses: TTLCache[str, bool] = TTLCache(100_000, 60)
        self._real_names: LRUCache[str, bool] = LRUCache(100_000)
        self._hashing = asyncio.Semaphore(2)

    async def check(self, name: str, address: str, password: str) -> Account | None:
        refusal_time = asyncio.get_running_loop().time() + _SECONDS_TO_REFUSE
        account = await self.account_of(name, address)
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
        self._record.note(account.username if account else None, address, self._method, accepted=False)
        await asyncio.sleep(refusal_time - asyncio.get_running_loop().time())
        return None

    def _note_throttled(self, user: str | None, address: str) -> None:
        """These cost their sender nothing, so one a minute from each address is recorded."""
        if address not in self._noted_addresses:
            self._noted_addresses[address] = True
            self._record.note(user, address, self._method, accepted=False)

    async def account_of(self, name: str, address: str) -> Account | None:
        """An address that keeps trying unknown names gets the directory asked only for known ones."""
        strangers = ("", address)
        if self._failures.get(strangers, 0) >= 200 and name not in self._real_names:
            raise Throttled
        account = await self._directory.account_of(name) if has_a_folder(self._layout, name) else None
        if account and has_a_folder(self._layout, account.username):
            self._real_names[name] = True
            return account
        self._failures[strangers] = self._failures.get(strangers, 0) + 1
        return None


def has_a_folder(layout: InboxLayout, name: str) -> bool:
    with suppress(ValueError):
        return is_user(name) and name.strip(".") != "" and bool(layout.folder_of(name))
    return False
