import os
from uuid import uuid4

import aio_pika
import asyncpg
import pytest

from sda_common.broker.connection import BrokerSettings
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.errors import Misconfigured, SettingError
from sda_common.pipeline import DAEMONS
from tests.harness.journey import Upload

MAY = {
    "SELECT header FROM headers": {"verify", "janitor"},
    "DELETE FROM dataset_files WHERE false": {"mapper"},
    "INSERT INTO rotations (key_id) SELECT '' WHERE false": set(),
    "DELETE FROM copies WHERE false": {"ingest", "janitor"},
    "UPDATE copies SET key = '' WHERE false": set(),
    "UPDATE storages SET identity = identity WHERE false": set(),
    "UPDATE files SET erased_at = now() WHERE false": set(),
    "UPDATE keys SET retired_at = now() WHERE false": set(),
    "SELECT name FROM tokens": {"api"},
    "SELECT seed FROM s3_credentials": {"inbox"},
    "INSERT INTO tokens (name) SELECT '' WHERE false": {"api"},
    "INSERT INTO tokens (role) SELECT '' WHERE false": set(),
    "UPDATE tokens SET role = '' WHERE false": set(),
    "DELETE FROM actions WHERE false": set(),
    "UPDATE headers SET header = header WHERE false": set(),
    "UPDATE events SET detail = '' WHERE false": set(),
    "DELETE FROM events WHERE false": set(),
    "TRUNCATE events": set(),
    "ALTER TABLE events DISABLE TRIGGER append_only": set(),
    "INSERT INTO events (at) SELECT now() WHERE false": set(),
    "DELETE FROM files WHERE false": set(),
    "CREATE TABLE mine ()": set(),
    "INSERT INTO journal (body) SELECT '' WHERE false": {"interceptor"},
    "UPDATE node SET is_standalone = true WHERE false": set(),
    "UPDATE journal SET body = '' WHERE false": set(),
    "UPDATE tasks SET body = '' WHERE false": set(),
    "UPDATE tasks SET kind = '' WHERE false": set(),
    "UPDATE files SET accession_id = '' WHERE false": {"finalize"},
    "UPDATE files SET decrypted_sha256 = '' WHERE false": {"verify"},
    "UPDATE files SET body_sha256 = '' WHERE false": {"ingest"},
}


@pytest.mark.parametrize("daemon", DAEMONS)
async def test_each_daemon_runs_as_its_own_role_with_only_its_rights(posix, daemon):
    environment = posix.supervisor.programs[daemon].environment
    assert ("SDA_PRIVATE_KEYS" in environment) == (daemon in ("ingest", "verify"))
    database = Database(DatabaseSettings.load(environment=environment), "test", patient=False)

    async def allowed(statement):
        try:
            await database.execute(statement)
        except asyncpg.InsufficientPrivilegeError:
            return False
        return True

    assert await database.fetchval("SELECT current_user") == f"sda_{daemon}"
    assert [s for s in MAY if await allowed(s)] == [s for s, daemons in MAY.items() if daemon in daemons]
    await database.close()


@pytest.mark.parametrize(
    ("daemon", "action"),
    [
        ("inbox", lambda channel, sda: sda.publish(aio_pika.Message(b"{}"), "files.completed")),
        ("verify", lambda channel, sda: sda.publish(aio_pika.Message(b"{}"), "accession")),
        ("janitor", lambda channel, sda: channel.default_exchange.publish(aio_pika.Message(b"{}"), "from_cega")),
        ("ingest", lambda channel, sda: channel.queue_delete("ingest")),
        ("finalize", lambda channel, sda: channel.declare_queue(uuid4().hex)),
        ("janitor", lambda channel, sda: aio_pika.Queue(channel, "from_cega", True, False, False, None).get()),
        ("interceptor", lambda channel, sda: aio_pika.Queue(channel, "download", True, False, False, None).get()),
    ],
)
async def test_the_broker_refuses_a_daemon_what_it_does_not_need(posix, daemon, action):
    async with posix.channel(daemon) as channel:
        with pytest.raises(aio_pika.exceptions.ChannelClosed, match="ACCESS_REFUSED"):
            await action(channel, await channel.get_exchange("sda", ensure=False))


async def test_nothing_but_a_regular_file_in_the_users_own_folder_is_read(posix, user):
    victim = await posix.upload(f"victim-{user}", "secret")
    (home := posix.node.path / "inbox" / user).mkdir()
    (home / "link").symlink_to(f"../{victim.key}")
    (home / "door").symlink_to(f"../{victim.user}")
    (home / "device").symlink_to("/dev/zero")
    (home / "folder").mkdir()
    os.mkfifo(home / "pipe")
    attempts = [(user, path) for path in ("link", "door/secret", "device", "folder", "pipe", f"../{victim.key}")]
    attempts += [
        (f"{user}/../{victim.user}", "secret"),
        (".", victim.key),
        (user, f"/{posix.node.path}/inbox/{victim.key}"),
    ]

    for name, path in attempts:
        attempt = Upload(posix, name, path, victim.content)
        await attempt.send("ingest")
        answer = await attempt.expect("error", "verified")
        assert answer.key == "files.error", path
        assert str(posix.node.path) not in answer["reason"]


@pytest.mark.parametrize(
    "url", ["postgresql://a@127.0.0.1/b?sslmode=require", "amqps://a:b@127.0.0.1/?no_verify_ssl=1"]
)
def test_verification_cannot_be_turned_off_in_a_url(url):
    kind = BrokerSettings if url.startswith("amqp") else DatabaseSettings
    with pytest.raises(SettingError, match="takes no option"):
        kind.load("X_", {"X_URL": url})


async def test_the_database_is_not_used_in_plaintext_unless_the_url_says_so(posix):
    url = posix.node.env["SDA_DATABASE_URL"].removesuffix("?sslmode=disable")
    database = Database(DatabaseSettings.load(environment={"SDA_DATABASE_URL": url}), "test", patient=False)
    with pytest.raises(Misconfigured, match="the server has no TLS"):
        await database.execute("SELECT")


@pytest.mark.parametrize("daemon", ["notify", "collector"])
async def test_a_daemon_that_talks_to_outsiders_neither_sees_nor_sends_messages(posix, user, daemon):
    await (await posix.upload(user)).ready()
    url = posix.node.postgres.url(daemon)
    database = Database(DatabaseSettings.load(environment={"SDA_DATABASE_URL": url}), "test", patient=False)
    try:
        assert await database.fetch("SELECT FROM tasks WHERE body IS NOT NULL") == []
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await database.execute("INSERT INTO tasks (kind, owner) VALUES ('files.completed', '')")
    finally:
        await database.close()
