import asyncpg

from sda.doctor.findings import Flaw, Skipped, database_or_skip
from sda.provisioning import roles
from sda.session import Session
from sda_common.database.connection import Sql

_OWNS = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'files'::regclass"
_GRANTED = """
    SELECT grantee::regrole::text, privilege_type || ' on ' || relname FROM (
        SELECT relname::text, relacl AS acl FROM pg_class WHERE relnamespace = 'public'::regnamespace
        UNION ALL
        SELECT relname || '.' || attname, attacl FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
        WHERE relnamespace = 'public'::regnamespace
    ) AS acls, aclexplode(acl) WHERE grantee::regrole::text = ANY ($1)
"""
_UNSAFE_ROLES = "SELECT rolname FROM pg_roles WHERE rolname = ANY ($1) AND (rolsuper OR rolcreaterole OR rolbypassrls)"
_DURABILITY = "SELECT name FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit') AND setting = 'off'"


async def schema(session: Session) -> list[Flaw]:
    """Opening the database checks its schema's version. This also checks that commits are durable."""
    return [
        Flaw(f"PostgreSQL has {name} off, so a crash can lose headers.", f"Turn {name} on.")
        for (name,) in await (await session.database()).fetch(_DURABILITY)
    ]


async def rights(session: Session) -> list[Flaw]:
    """Compares the rights with what granting them afresh would give, in a transaction that is rolled back."""

    async def compare(sql: Sql) -> list[Flaw]:
        if not await sql.fetchval(_OWNS):
            raise Skipped("only the database's owner can check them")
        names = list((await roles.names(sql)).values())
        await sql.execute("BEGIN")
        found = set(map(tuple, await sql.fetch(_GRANTED, names)))
        await roles.run_script(sql, "grants.sql")
        wanted = set(map(tuple, await sql.fetch(_GRANTED, names)))
        await sql.execute("ROLLBACK")
        fix = "Run `sda db migrate`."
        return [
            *(Flaw(f"{role} lacks {right}.", fix) for role, right in sorted(wanted - found)),
            *(Flaw(f"{role} should not have {right}.", fix) for role, right in sorted(found - wanted)),
            *(
                Flaw(f"{role} can grant itself anything.", f"ALTER ROLE {role} NOSUPERUSER NOCREATEROLE NOBYPASSRLS")
                for (role,) in await sql.fetch(_UNSAFE_ROLES, list({role for role, _ in wanted}))
            ),
        ]

    try:
        return await (await database_or_skip(session)).run(compare)
    except asyncpg.InsufficientPrivilegeError as error:
        return [Flaw(f"A daemon's role is missing: {error.args[0]}", "Run `sda db migrate` with CREATEROLE.")]
