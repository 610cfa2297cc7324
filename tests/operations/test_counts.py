"""The counts in `sda status` come from tallies, which must agree with the files."""

from uuid import uuid4

import asyncpg
import pytest

from sda_common.database.schema import MIGRATIONS
from tests.harness.waiting import eventually

TALLIES = 6  # the migration
ADD_FILES = """
    INSERT INTO files (username, filepath, inbox_path, correlation_id, state)
    SELECT 'ann', n::text, 'ann/' || n, '', $1 FROM generate_series(1, $2) AS n
"""


@pytest.fixture
async def old_database(posix):
    """As it was before there were tallies."""
    name = f"old_{uuid4().hex}"
    await posix.database.execute(f"CREATE DATABASE {name}")
    sql = await asyncpg.connect(
        url := posix.node.postgres.url(database=name), server_settings={"search_path": "public"}
    )
    await sql.execute("CREATE TABLE schema_versions (version integer PRIMARY KEY)")
    for version in range(1, TALLIES):
        await sql.execute(f"{MIGRATIONS[version].read_text()}; INSERT INTO schema_versions VALUES ({version})")
    yield sql, {"SDA_DATABASE_URL": url}
    await sql.close()
    await posix.database.execute(f"DROP DATABASE {name} WITH (FORCE)")


async def counts(rig, **settings):
    status = (await rig.sda("status", "--json", **settings)).json
    return {each["state"]: each["files"] for each in status["states"] if each["files"]}, status["archive"]


async def test_files_from_before_the_tallies_are_counted(posix, old_database):
    sql, there = old_database
    await sql.execute(ADD_FILES, "uploaded", 3)
    await sql.execute(ADD_FILES, "submitted", 5)

    assert (await posix.sda("db", "migrate", **there)).status == 0
    await sql.execute("UPDATE files SET state = 'cancelled' WHERE filepath = '1'")

    assert (await counts(posix, **there))[0] == {"uploaded": 2, "submitted": 4, "cancelled": 2}


async def test_the_janitor_adds_the_tallies_up_and_the_counts_stay_true(posix, user):
    await (await posix.upload(user)).ready()
    query = "SELECT count(*) = count(DISTINCT (state, backup_copy)) FROM tallies"
    await eventually(lambda: posix.database.fetchval(query))

    async def agrees():
        states, archive = await counts(posix)
        return (states, archive["without_backup"]) == (
            dict(await posix.database.fetch("SELECT state::text, count(*) FROM files GROUP BY state")),
            await posix.database.fetchval(
                "SELECT count(*) FROM files WHERE state = 'ready' AND coalesce(backup_copy, 'pending') = 'pending'"
            ),
        )

    await eventually(agrees)  # other tests' files may still be moving
