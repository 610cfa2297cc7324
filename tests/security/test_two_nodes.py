"""A second node on the servers of the first."""

import secrets

import aio_pika
import asyncpg
import pytest
from yarl import URL

from sda_common.broker.connection import BrokerSettings
from sda_common.broker.management import Management
from sda_common.pipeline import DAEMONS
from tests.harness.commands import sda
from tests.harness.manual import following

PASSWORD = secrets.token_hex(12)


@pytest.fixture
async def second(posix, tmp_path):
    """The settings with which it is installed. It has its own database with an owner, and its own vhost."""
    name, first = f"n{secrets.token_hex(4)}", posix.node.env
    await posix.database.execute(f"CREATE ROLE {name} LOGIN CREATEROLE PASSWORD '{PASSWORD}'")
    await posix.database.execute(f"CREATE DATABASE {name} OWNER {name}")
    for daemon in DAEMONS:
        for server in ("database", "broker"):
            (tmp_path / f"{daemon}-{server}").write_text(PASSWORD)
    yield {
        "SDA_DATABASE_URL": at(logged_in(first["SDA_DATABASE_URL"], name), name),
        "SDA_BROKER_URL": at(first["SDA_BROKER_URL"], name),
        "SDA_BROKER_MANAGEMENT_URL": first["SDA_BROKER_MANAGEMENT_URL"],
        "SDA_LOGINS_DIR": str(tmp_path),
        "SDA_LOGINS_PREFIX": f"{name}_",
    }
    await posix.database.execute(f"DROP DATABASE {name} WITH (FORCE)")
    management = Management(posix.node.load(BrokerSettings))
    if name in [vhost["name"] for vhost in await management.request("vhosts")]:
        await management.request(f"vhosts/{name}", method="DELETE")


def logged_in(url, user):
    return str(URL(url).with_user(user).with_password(PASSWORD))


def at(url, name):
    return str(URL(url).with_path(name, keep_query=True))


async def count_files(url):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval("SELECT count(*) FROM files")
    finally:
        await connection.close()


async def test_each_nodes_daemons_get_into_their_own_database_and_vhost_only(posix, second, user):
    for command in (("db", "migrate"), ("broker", "apply")):
        assert (await sda(*command, env=second)).status == 0
    assert (await sda("db", "migrate", env={"SDA_DATABASE_URL": second["SDA_DATABASE_URL"]})).status == 0

    first_ingest = posix.node.daemon("ingest").environment
    second_ingest = {
        name: logged_in(url, f"{second['SDA_LOGINS_PREFIX']}ingest")
        for name, url in second.items()
        if name.endswith("_URL")
    }
    for own, other in ((first_ingest, second_ingest), (second_ingest, first_ingest)):
        assert await count_files(own["SDA_DATABASE_URL"]) >= 0
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await count_files(at(own["SDA_DATABASE_URL"], URL(other["SDA_DATABASE_URL"]).name))
        await (await aio_pika.connect(own["SDA_BROKER_URL"])).close()
        with pytest.raises(aio_pika.exceptions.AMQPError):
            await aio_pika.connect(at(own["SDA_BROKER_URL"], URL(other["SDA_BROKER_URL"]).name))

    findings = (await sda("doctor", "--json", env=second)).json
    assert [each["result"] for each in findings if each["check"].endswith("rights")] == ["ok", "ok"]
    await (await posix.announced(user)).ready()


async def test_a_second_node_cannot_take_the_names_or_the_vhost_of_the_first(posix, second):
    for command, changed, complaint in [
        (("db", "migrate"), {"SDA_LOGINS_PREFIX": ""}, "the roles sda_NAME belong to the node in the database"),
        (("broker", "apply"), {"SDA_LOGINS_PREFIX": ""}, "belongs to the node in the vhost sda"),
        (("broker", "apply"), {"SDA_BROKER_URL": posix.node.env["SDA_BROKER_URL"]}, "the vhost sda belongs to"),
    ]:
        result = await sda(*command, env=second | changed)
        assert (result.status, complaint in result.err) == (2, True), result
    assert await count_files(posix.node.daemon("ingest").environment["SDA_DATABASE_URL"]) >= 0


async def test_with_a_new_prefix_the_old_roles_lose_their_rights(posix, second):
    url, old = second["SDA_DATABASE_URL"], second["SDA_LOGINS_PREFIX"]
    for prefix in (old, f"{old}new_"):
        assert (await sda("db", "migrate", env=second | {"SDA_LOGINS_PREFIX": prefix})).status == 0
    assert await count_files(logged_in(url, f"{old}new_ingest")) == 0
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await count_files(logged_in(url, f"{old}ingest"))
    rights = "SELECT FROM pg_shdepend JOIN pg_roles ON oid = refobjid WHERE rolname = ANY ($1)"
    assert await posix.database.fetch(rights, [old + name for name in (*DAEMONS, "download")]) == []


async def test_the_manuals_commands_set_a_node_up_without_helm(second, tmp_path):
    settings = second | {"SDA_LOGINS_DIR": "logins"}
    for name in ("inbox", "archive"):
        (tmp_path / name).mkdir()
        settings[f"SDA_{name.upper()}_LOCATION"] = str(tmp_path / name)
    with following("installer/without-helm.md", tmp_path, settings) as reader:
        await reader.run("Make the daemons' passwords")
        await reader.run("Set up the servers")
    assert {path.name for path in (tmp_path / "logins").glob("*-broker")} == {f"{name}-broker" for name in DAEMONS}
    login = URL(second["SDA_DATABASE_URL"]).with_user(f"{second['SDA_LOGINS_PREFIX']}ingest")
    assert await count_files(str(login.with_password((tmp_path / "logins/ingest-database").read_text().strip()))) == 0
