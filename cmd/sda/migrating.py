"""Bringing the schema up to date."""

from importlib import resources

import asyncpg

from sda_common.database.connection import Database, Sql
from sda_common.database.schema import MIGRATIONS
from sda_common.errors import SdaError

_BEGIN = """
    SELECT pg_advisory_xact_lock(0, 0);
    CREATE TABLE IF NOT EXISTS schema_versions (
        version    integer PRIMARY KEY,
        applied_at timestamptz NOT NULL DEFAULT now()
    )
"""
_NO_TIME_LIMIT = 7 * 24 * 3600


async def migrate(database: Database) -> list[int]:
    """Apply the missing migrations, all or none, and return their numbers. Safe to run twice, or twice at once."""

    async def apply(sql: Sql) -> list[int]:
        await sql.execute(_BEGIN, timeout=_NO_TIME_LIMIT)
        applied = {row["version"] for row in await sql.fetch("SELECT version FROM schema_versions")}
        if applied - MIGRATIONS.keys():
            return []  # after a rollback. The newer release's rights stay too
        missing = sorted(MIGRATIONS.keys() - applied)
        for version in missing:
            await sql.execute(MIGRATIONS[version].read_text(), timeout=_NO_TIME_LIMIT)
            await sql.execute("INSERT INTO schema_versions (version) VALUES ($1)", version)
        await grant(sql)
        return missing

    try:
        return await database.transact(apply)
    except asyncpg.InsufficientPrivilegeError as error:
        raise SdaError(f"Migrating needs the database's owner, with CREATEROLE: {error.args[0]}") from error


async def grant(sql: Sql) -> None:
    await sql.execute((resources.files("migrations") / "grants.sql").read_text())
