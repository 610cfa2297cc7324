"""Bringing the schema up to date."""

from collections.abc import Mapping

import asyncpg

from sda.provisioning import roles, scrub
from sda.provisioning.logins import LoginSettings
from sda_common.database.connection import NO_TIME_LIMIT, Database, Sql, lift_time_limits
from sda_common.database.locks import Lock
from sda_common.database.schema import MIGRATIONS
from sda_common.errors import SdaError
from sda_common.standalone import StandaloneSettings

_BEGIN = f"""
    {Lock.SCHEMA.statement};
    CREATE TABLE IF NOT EXISTS schema_versions (
        version    integer PRIMARY KEY,
        applied_at timestamptz NOT NULL DEFAULT now()
    )
"""
_HAS_NEICS_TABLES = "SELECT true FROM pg_tables WHERE (schemaname, tablename) = ('sda', 'files')"


async def migrate(database: Database, environment: Mapping[str, str]) -> list[int]:
    """Apply the missing migrations, all or none, and return their numbers. Safe to run twice, or twice at once.

    The database remembers whether its node is standalone, and its roles' prefix. Each changes only if it is set.
    """
    standalone = StandaloneSettings.load(environment=environment).standalone
    logins = LoginSettings.load(environment=environment)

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
        if await roles.change_prefix(sql, logins.logins_prefix) or not applied:
            await roles.refuse_those_of_another_node(sql, logins)
        await roles.run_script(sql, "grants.sql")
        if not await sql.fetchval(_HAS_NEICS_TABLES):
            await roles.run_script(sql, "download.sql")
        return missing

    try:
        return await database.transact(apply)
    except asyncpg.InsufficientPrivilegeError as error:
        raise SdaError(f"Migrating needs the database's owner, with CREATEROLE: {error.args[0]}") from error
    except asyncpg.FeatureNotSupportedError as error:
        raise SdaError(f"PostgreSQL lacks something that the schema needs: {error.args[0]}") from error
