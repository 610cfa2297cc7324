"""Bringing the schema up to date, and letting the daemons log in."""

import base64
import hashlib
import hmac
import os
from collections.abc import Mapping
from importlib import resources

import asyncpg

from sda.provisioning import scrub
from sda_common.database.connection import NO_TIME_LIMIT, Database, Sql, lift_time_limits
from sda_common.database.locks import Lock
from sda_common.database.schema import MIGRATIONS
from sda_common.errors import SdaError

_BEGIN = f"""
    {Lock.SCHEMA.statement};
    CREATE TABLE IF NOT EXISTS schema_versions (
        version    integer PRIMARY KEY,
        applied_at timestamptz NOT NULL DEFAULT now()
    )
"""
_HAS_NEICS_TABLES = "SELECT true FROM pg_tables WHERE (schemaname, tablename) = ('sda', 'files')"
_SET_PASSWORD = "SELECT format('ALTER ROLE %I LOGIN PASSWORD %L', $1::text, $2::text)"
_SCRAM_ROUNDS = 4096


async def migrate(database: Database, standalone: bool | None = None) -> list[int]:
    """Apply the missing migrations, all or none, and return their numbers. Safe to run twice, or twice at once.

    If `standalone` is None, the node stays what it is. A new one is then federated.
    """

    async def apply(sql: Sql) -> list[int]:
        await lift_time_limits(sql)
        await sql.execute(_BEGIN, timeout=NO_TIME_LIMIT)
        applied = {row["version"] for row in await sql.fetch("SELECT version FROM schema_versions")}
        if applied - MIGRATIONS.keys():
            return []  # after a rollback. The newer release's rights stay too
        missing = sorted(MIGRATIONS.keys() - applied)
        for version in missing:
            await sql.execute(MIGRATIONS[version].read_text(), timeout=NO_TIME_LIMIT)
            if version == scrub.VERSION:
                await scrub.scrub_messages(sql)
            await sql.execute("INSERT INTO schema_versions (version) VALUES ($1)", version)
        await sql.execute("UPDATE node SET is_standalone = $1 WHERE is_standalone <> $1", standalone)
        await grant(sql)
        if not await sql.fetchval(_HAS_NEICS_TABLES):
            await sql.execute((resources.files("migrations") / "download.sql").read_text())
        return missing

    try:
        return await database.transact(apply)
    except asyncpg.InsufficientPrivilegeError as error:
        raise SdaError(f"Migrating needs the database's owner, with CREATEROLE: {error.args[0]}") from error
    except asyncpg.FeatureNotSupportedError as error:
        raise SdaError(f"PostgreSQL lacks something that the schema needs: {error.args[0]}") from error


async def grant(sql: Sql) -> None:
    await sql.execute((resources.files("migrations") / "grants.sql").read_text())


async def allow_logins(database: Database, passwords: Mapping[str, str]) -> None:
    async def write(sql: Sql) -> None:
        for daemon, password in passwords.items():
            await sql.execute(await sql.fetchval(_SET_PASSWORD, f"sda_{daemon}", _scram_verifier(password)))

    await database.transact(write, Lock.SCHEMA.statement)


def _scram_verifier(password: str) -> str:
    """What PostgreSQL stores. The password itself would show in the server's log if the statement were logged."""
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt := os.urandom(16), _SCRAM_ROUNDS)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = (salt, stored_key, hmac.digest(salted, b"Server Key", "sha256"))
    return "SCRAM-SHA-256${}:{}${}:{}".format(_SCRAM_ROUNDS, *(base64.b64encode(part).decode() for part in parts))
