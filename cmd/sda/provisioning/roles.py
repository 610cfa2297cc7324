"""The daemons' roles in PostgreSQL: their names, rights and passwords.

A role belongs to the whole server, so nodes that share one give their roles different prefixes.
"""

import base64
import hashlib
import hmac
import os
from collections.abc import Mapping
from importlib import resources

from sda.provisioning.logins import DEFAULT_PREFIX, DOWNLOAD, LoginSettings
from sda_common.database.connection import Database, Sql
from sda_common.database.locks import Lock
from sda_common.errors import SettingError
from sda_common.pipeline import DAEMONS

_OTHER_DATABASES = """
    SELECT DISTINCT other.datname, other.datdba = own.datdba AS has_the_same_owner
    FROM pg_shdepend JOIN pg_database AS other ON other.oid = dbid JOIN pg_roles ON pg_roles.oid = refobjid,
        pg_database AS own
    WHERE rolname = ANY ($1) AND own.datname = current_database() AND other.oid <> own.oid ORDER BY 1
"""
_REVOKE_ALL = """
    SELECT format('REVOKE ALL ON %s %I FROM %I', kind, nspname, rolname)
    FROM pg_roles, pg_namespace, unnest('{ALL TABLES IN SCHEMA, ALL SEQUENCES IN SCHEMA, SCHEMA}'::text[]) AS kind
    WHERE rolname = ANY ($1) AND nspname IN ('public', 'sda') AND (kind, nspname) <> ('SCHEMA', 'public')
"""
# grants.sql then makes them again, for the new roles.
_DROP_POLICIES = "DROP POLICY IF EXISTS everybody ON tasks; DROP POLICY IF EXISTS outward_facing ON tasks"
_SET_PASSWORD = "SELECT format('ALTER ROLE %I LOGIN PASSWORD %L', $1::text, $2::text)"
_SCRAM_ROUNDS = "SELECT coalesce(current_setting('scram_iterations', true)::int, 4096)"  # fixed before PostgreSQL 16


async def names(sql: Sql) -> dict[str, str]:
    """Each role of this node, by daemon."""
    prefix = await _prefix(sql)
    return {daemon: prefix + daemon for daemon in (*DAEMONS, DOWNLOAD)}


async def change_prefix(sql: Sql, prefix: str | None) -> bool:
    """Record a new prefix, and say whether it has changed. The old roles lose their rights in this database."""
    if prefix in (None, await _prefix(sql)):
        return False
    for (statement,) in await sql.fetch(_REVOKE_ALL, (await names(sql)).values()):
        await sql.execute(statement)
    await sql.execute(_DROP_POLICIES)
    await sql.execute("UPDATE node SET logins_prefix = $1", prefix)
    return True


async def refuse_those_of_another_node(sql: Sql, logins: LoginSettings) -> None:
    """Raise if the roles have rights in another database.

    The same owner's second database may share them, for a restore, unless this run would change their passwords.
    """
    for other, has_the_same_owner in await sql.fetch(_OTHER_DATABASES, (await names(sql)).values()):
        if logins.logins_dir or not has_the_same_owner:
            raise SettingError(
                logins.variable("logins_prefix"),
                f"the roles {await _prefix(sql)}NAME belong to the node in the database {other}. Give this node "
                "another prefix, which in the chart is logins.prefix",
            )


async def run_script(sql: Sql, name: str) -> None:
    """Run grants.sql or download.sql for this node's roles."""
    script = (resources.files("migrations") / name).read_text()
    await sql.execute(script.replace(DEFAULT_PREFIX, await _prefix(sql)))


async def allow_logins(database: Database, passwords: Mapping[str, str]) -> None:
    async def write(sql: Sql) -> None:
        roles, rounds = await names(sql), await sql.fetchval(_SCRAM_ROUNDS)
        for daemon, password in passwords.items():
            await sql.execute(await sql.fetchval(_SET_PASSWORD, roles[daemon], _scram_verifier(password, rounds)))

    await database.transact(write, Lock.SCHEMA.statement)


async def _prefix(sql: Sql) -> str:
    prefix: str = await sql.fetchval("SELECT logins_prefix FROM node")
    return prefix


def _scram_verifier(password: str, rounds: int) -> str:
    """What PostgreSQL stores. The password itself would show in the server's log if the statement were logged."""
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt := os.urandom(16), rounds)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = (salt, stored_key, hmac.digest(salted, b"Server Key", "sha256"))
    return "SCRAM-SHA-256${}:{}${}:{}".format(rounds, *(base64.b64encode(part).decode() for part in parts))
