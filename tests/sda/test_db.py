import asyncio
from uuid import uuid4

from sda_common.database.schema import MIGRATIONS
from tests.harness.commands import forked


async def test_daemons_refuse_an_old_schema_until_it_is_migrated(posix):
    name = f"empty_{uuid4().hex}"
    await posix.database.execute(f"CREATE DATABASE {name}")
    there = {"SDA_DATABASE_URL": posix.node.postgres.url(database=name)}

    for result in (await forked("finalize", env=posix.node.env | there), await posix.sda("files", "list", **there)):
        assert result.status == 2
        assert "the schema is too old" in result.err
        assert "sda db migrate" in result.err

    twice = await asyncio.gather(*(posix.sda("db", "migrate", "--json", **there) for _ in range(2)))
    assert sorted(result.json["applied"] for result in twice) == [[], sorted(MIGRATIONS)]
    assert (await posix.sda("files", "list", "--json", **there)).json == []
    await posix.database.execute(f"DROP DATABASE {name}")
