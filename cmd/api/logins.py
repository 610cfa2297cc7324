"""The ways in which an uploader can prove who they are, as far as the node has them."""

from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import structlog
from fastapi import HTTPException, Request

from sda_common.database.connection import Database
from sda_common.errors import NotAccepted, Outage, describe
from sda_common.logins.directory import Directory, DirectorySettings
from sda_common.logins.openid import load_provider
from sda_common.logins.passwords import Passwords, Throttled
from sda_common.logins.record import LoginRecord
from sda_common.storage.layout import InboxLayout

if TYPE_CHECKING:
    from sda_common.logins.provider import Provider

log = structlog.get_logger()


class Logins:
    """A login that fails raises HTTPException, with a sentence for the uploader."""

    def __init__(self, database: Database, layout: InboxLayout, environment: Mapping[str, str]) -> None:
        self.record = LoginRecord(database)
        self.directory: Directory | None = None
        self.passwords: Passwords | None = None
        if environment.get("SDA_DIRECTORY_URL"):
            self.directory = Directory(DirectorySettings.load(environment=environment))
            self.passwords = Passwords(self.directory, layout, self.record, "web password")
        self.provider = load_provider(environment, layout)

    async def by_password(self, request: Request, name: str, password: str) -> str:
        """Returns the user's name as the directory spells it."""
        if not self.passwords:
            raise HTTPException(400, "This node takes no Central EGA passwords.")
        with explaining():
            account = await self.passwords.check(name.strip(), _address_of(request), password)
        if not account:
            raise HTTPException(401, "The user name or the password is wrong.")
        self.record.note(account.username, _address_of(request), "web password", accepted=True)
        return account.username

    def require_provider(self) -> "Provider":
        if not self.provider:
            raise HTTPException(400, "This node has no OpenID Connect login.")
        return self.provider

    async def by_provider(self, request: Request, confirmation: Awaitable[str]) -> str:
        with explaining():
            user = await confirmation
        self.record.note(user, _address_of(request), "openid", accepted=True)
        return user


@contextmanager
def explaining() -> Iterator[None]:
    try:
        yield
    except Throttled as error:
        raise HTTPException(429, str(error)) from None
    except NotAccepted as error:
        raise HTTPException(401, str(error)) from None
    except Outage as outage:
        log.warning("cannot check a login", reason=describe(outage))
        raise HTTPException(503, "Logins cannot be checked now. Try again later.") from None


def _address_of(request: Request) -> str:
    return request.client.host if request.client else "unknown"
