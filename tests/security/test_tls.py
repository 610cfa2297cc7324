"""The S3 node runs on TLS with client certificates throughout. These tests show that each check really bites."""

import pytest

from sda.local.certificates import Authority
from sda_common.broker.connection import Broker, BrokerSettings
from sda_common.concurrency import in_thread
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.errors import Misconfigured, Outage, SettingError
from sda_common.storage import load_storage


async def use_database(env):
    database = Database(DatabaseSettings.load(environment=env), "test", patient=False)
    try:
        assert await database.fetchval("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
    finally:
        await database.close()


async def use_broker(env):
    async with Broker(BrokerSettings.load(environment=env), "test").connected():
        pass


async def use_archive(env):
    archive = load_storage("archive", env)
    try:
        await in_thread(archive.check)
    finally:
        archive.close()


USE = {"DATABASE": use_database, "BROKER": use_broker, "ARCHIVE": use_archive}
ADDRESS = {"DATABASE": "SDA_DATABASE_URL", "BROKER": "SDA_BROKER_URL", "ARCHIVE": "SDA_ARCHIVE_S3_ENDPOINT"}

pytestmark = pytest.mark.parametrize("group", USE)


@pytest.fixture
def foreign(tmp_path):
    for part, pem in Authority().issue("stranger")._asdict().items():
        (tmp_path / part).write_text(pem)
    return {part: str(tmp_path / part) for part in ("ca", "cert", "key")}


async def test_the_server_must_have_a_trusted_certificate_for_its_name(s3, group, foreign):
    env, ca = s3.node.env, f"SDA_{group}_TLS_CA"
    await USE[group](env)
    other_name = {ADDRESS[group]: env[ADDRESS[group]].replace("127.0.0.1", "localhost")}
    for change in ({ca: foreign["ca"]}, {ca: ""}, other_name):
        with pytest.raises(Misconfigured, match=ca):
            await USE[group](env | change)


async def test_the_server_wants_our_client_certificate(s3, group, foreign):
    for cert, key in (("", ""), (foreign["cert"], foreign["key"])):
        with pytest.raises(Outage):
            await USE[group](s3.node.env | {f"SDA_{group}_TLS_CERT": cert, f"SDA_{group}_TLS_KEY": key})


async def test_tls_settings_with_a_plaintext_address_are_refused(s3, group):
    address = s3.node.env[ADDRESS[group]]
    plain = f"{address}?sslmode=disable" if group == "DATABASE" else address.replace("s://", "://")
    with pytest.raises(SettingError, match=f"SDA_{group}_TLS_CA: .* without TLS"):
        await USE[group](s3.node.env | {ADDRESS[group]: plain})


async def test_a_certificate_with_another_key_is_refused(s3, group, foreign):
    with pytest.raises(SettingError, match=f"SDA_{group}_TLS_CERT: does not load"):
        await USE[group](s3.node.env | {f"SDA_{group}_TLS_KEY": foreign["key"]})
