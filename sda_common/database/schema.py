"""Which version of the schema this release needs, and which one the database has."""

from importlib import resources

import asyncpg

from sda_common.database.connection import Sql
from sda_common.errors import Misconfigured

MIGRATIONS = {
    int(path.name[:4]): path
    for path in resources.files("migrations").iterdir()
    if path.name[:4].isdigit() and path.name.endswith(".sql")
}


async def require_current(sql: Sql) -> None:
    """A newer schema is accepted, so that old replicas keep working during an upgrade."""
    try:
        version = await sql.fetchval("SELECT coalesce(max(version), 0) FROM schema_version")
    except asyncpg.UndefinedTableError:
        version = 0
    except asyncpg.InsufficientPrivilegeError:
        raise Misconfigured("SDA_DATABASE_URL", "the role has no rights in this database") from None
    if version < max(MIGRATIONS):
        complaint = (
            f"the schema is too old for this release, which needs version {max(MIGRATIONS)}: run `sda db migrate`"
        )
        raise Misconfigured("SDA_DATABASE_URL", complaint)
