"""Tokens for the API and the dashboard. Only their hashes are stored."""

import hashlib
import re
import secrets
from datetime import datetime

from pydantic import BaseModel

from sda_common.actions import action_log
from sda_common.central.messages import is_user
from sda_common.database.connection import Database, Sql
from sda_common.errors import SdaError, printable
from sda_common.reports.lookup import NotFound
from sda_common.states import Role

_CREATE = (
    "INSERT INTO tokens (sha256, name, role, username) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING true"
)
_REVOKE = "UPDATE tokens SET revoked_at = now() WHERE name = $1 AND revoked_at IS NULL RETURNING true"
_SELECT = "SELECT name, role, username AS user, created_at, revoked_at FROM tokens"


class Token(BaseModel):
    name: str
    role: Role
    user: str | None
    """For a submitter, the only user whose files it sees."""
    created_at: datetime
    revoked_at: datetime | None

    @property
    def actor(self) -> str:
        return f"token {self.name}"


def digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


async def create(database: Database, name: str, role: Role, actor: str, user: str | None = None) -> str:
    """Return the secret, which cannot be shown again."""
    if not re.fullmatch(r"[\w.@ -]{1,64}", name):
        raise SdaError("A token's name has up to 64 letters, digits, spaces and . @ _ -")
    if (role == Role.SUBMITTER) != (user is not None) or (user is not None and not is_user(user)):
        raise SdaError("A submitter's token needs a user, and no other token takes one.")
    secret = f"sda_{secrets.token_hex(32)}"

    async def write(sql: Sql) -> None:
        if not await sql.fetchval(_CREATE, digest(secret), name, role, user):
            raise SdaError(f"There is already a token named {name}. Revoke it, or choose another name.")
        await action_log.record(sql, actor, f"create {role} token", name)

    await database.transact(write)
    return secret


async def revoke(database: Database, name: str, actor: str) -> None:
    async def write(sql: Sql) -> None:
        if not await sql.fetchval(_REVOKE, printable(name)):
            raise NotFound(f"No token named {name} is in force.")
        await action_log.record(sql, actor, "revoke token", name)

    await database.transact(write)


async def list_tokens(database: Database) -> list[Token]:
    return [Token(**row) for row in await database.fetch(f"{_SELECT} ORDER BY created_at")]


async def in_force(database: Database, sha256: bytes | None) -> Token | None:
    rows = await database.fetch(f"{_SELECT} WHERE sha256 = $1 AND revoked_at IS NULL", sha256)
    return Token(**rows[0]) if rows else None
