"""Tokens for the API and the dashboard. Only their hashes are stored."""

import hashlib
import re
import secrets
from datetime import datetime, timedelta

from pydantic import BaseModel

from sda_common.actions import action_log
from sda_common.central.messages import is_user
from sda_common.database.connection import Database, Sql
from sda_common.errors import SdaError, is_storable, printable
from sda_common.reports.lookup import NotFound
from sda_common.states import Role

_CREATE = (
    "INSERT INTO tokens (sha256, name, role, username) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING true"
)
_HAS_ANY = """
    SELECT EXISTS (SELECT FROM tokens WHERE username = $1) OR EXISTS (SELECT FROM sessions WHERE username = $1)
"""
_REVOKE = """
    UPDATE tokens SET revoked_at = now() WHERE name = $1 AND revoked_at IS NULL AND ($2::text IS NULL OR username = $2)
    RETURNING true
"""
_SELECT = "SELECT name, role, username AS user, created_at, expires_at, revoked_at FROM tokens"
_IS_IN_FORCE = "revoked_at IS NULL AND (expires_at > now()) IS NOT FALSE"
_CREATE_OWN = """
    INSERT INTO tokens (sha256, name, username, expires_at) VALUES ($1, $2, $3, now() + $4)
    ON CONFLICT DO NOTHING RETURNING expires_at
"""
_FREE_NAMES = (
    "UPDATE tokens SET revoked_at = expires_at WHERE username = $1 AND revoked_at IS NULL AND expires_at <= now()"
)
_COUNT_OWN = f"SELECT count(*) FROM tokens WHERE username = $1 AND {_IS_IN_FORCE}"

USUAL_DAYS, MOST_DAYS = 7, 90
"""How long a token lasts that its user has made."""
_MOST_FOR_A_USER = 100


class Token(BaseModel):
    name: str
    role: Role
    user: str | None
    """For a submitter, the only user whose files it sees."""
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None

    @property
    def actor(self) -> str:
        return f"token {self.name}"


class NewToken(BaseModel):
    token: str
    """The secret, which cannot be shown again."""
    name: str
    user: str
    expires_at: datetime


def digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


async def create(database: Database, name: str, role: Role, actor: str, user: str | None = None) -> str:
    """Return the secret, which cannot be shown again."""
    _require_plain(name)
    if (role == Role.SUBMITTER) != (user is not None) or (user is not None and not is_user(user)):
        raise SdaError("A submitter's token needs a user, and no other token takes one.")
    secret = _new_secret()

    async def write(sql: Sql) -> None:
        if not await sql.fetchval(_CREATE, digest(secret), name, role, user):
            raise SdaError(f"There is already a token named {name}. Revoke it, or choose another name.")
        await action_log.record(sql, actor, f"create {role} token", name)

    await database.transact(write)
    return secret


async def create_own(database: Database, user: str, label: str, days: int) -> NewToken:
    """A submitter's token for a user who has just logged in. Its name is USER/LABEL, which no operator's can have."""
    _require_plain(label)
    if not 1 <= days <= MOST_DAYS:
        raise SdaError(f"A token lasts from 1 to {MOST_DAYS} days.")
    secret, name = _new_secret(), f"{user}/{label}"

    async def write(sql: Sql) -> datetime:
        await sql.execute(_FREE_NAMES, user)
        if await sql.fetchval(_COUNT_OWN, user) >= _MOST_FOR_A_USER:
            raise SdaError(f"You have {_MOST_FOR_A_USER} tokens, which is the limit. Revoke some in the dashboard.")
        expires_at: datetime | None = await sql.fetchval(_CREATE_OWN, digest(secret), name, user, timedelta(days))
        if not expires_at:
            raise SdaError(f"You already have a token named {label}. Revoke it, or choose another name.")
        await action_log.record(sql, f"user {user}", "create submitter token", name)
        return expires_at

    return NewToken(token=secret, name=name, user=user, expires_at=await database.transact(write))


async def revoke(database: Database, name: str, actor: str, user: str | None = None) -> None:
    """With a `user`, other tokens than theirs do not exist."""

    async def write(sql: Sql) -> None:
        if not (is_storable(name) and await sql.fetchval(_REVOKE, name, user)):
            raise NotFound(f"No token named {name} is in force.")
        await action_log.record(sql, actor, "revoke token", name)

    await database.transact(write)


async def revoke_user(database: Database, user: str, actor: str) -> None:
    """All of a user's tokens, and the sessions that could make new ones."""

    async def write(sql: Sql) -> None:
        if not await sql.fetchval(_HAS_ANY, printable(user)):
            advice = "Give the whole name, in its letter case, as `sda users list` shows it."
            raise NotFound(f"Nothing was revoked, since {user} has no tokens and no sessions. {advice}")
        await sql.execute("DELETE FROM sessions WHERE username = $1", printable(user))
        await sql.execute(
            "UPDATE tokens SET revoked_at = now() WHERE username = $1 AND revoked_at IS NULL", printable(user)
        )
        await action_log.record(sql, actor, "revoke tokens of user", printable(user))

    await database.transact(write)


async def list_tokens(database: Database) -> list[Token]:
    return [Token(**row) for row in await database.fetch(f"{_SELECT} ORDER BY created_at")]


async def of_user(database: Database, user: str) -> list[Token]:
    """Those that are in force."""
    rows = await database.fetch(f"{_SELECT} WHERE username = $1 AND {_IS_IN_FORCE} ORDER BY created_at", user)
    return [Token(**row) for row in rows]


async def in_force(database: Database, sha256: bytes | None) -> Token | None:
    rows = await database.fetch(f"{_SELECT} WHERE sha256 = $1 AND {_IS_IN_FORCE}", sha256)
    return Token(**rows[0]) if rows else None


def _require_plain(name: str) -> None:
    if not re.fullmatch(r"[\w.@ -]{1,64}", name):
        raise SdaError("A token's name has up to 64 letters, digits, spaces and . @ _ -")


def _new_secret() -> str:
    return f"sda_{secrets.token_hex(32)}"
