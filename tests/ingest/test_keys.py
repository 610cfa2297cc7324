"""The node knows which keys it has published, and blames no uploader for using one."""

import asyncio

import pytest

from sda_common.crypt4gh.keys import id_of
from tests.harness.journey import Upload
from tests.harness.uploads import encrypt
from tests.harness.waiting import eventually


def upload_for(rig, user, name, public_key):
    plaintext = f"{user} {name}".encode()
    return Upload(rig, user, name, encrypt(plaintext, public_key), plaintext)


@pytest.mark.slow
async def test_replicas_that_lack_a_key_leave_the_work_to_those_that_have_it(either, user, tmp_path):
    async with either.further_key(tmp_path) as (public_key, both):
        uploads = [upload_for(either, user, str(number), public_key) for number in range(20)]
        async with either.replica("ingest-2", "verify-2", **both):
            await asyncio.gather(*(upload.put() for upload in uploads))
            await asyncio.gather(*(upload.ready() for upload in uploads))
            await either.until_waiting_for("keys", "ingest", "verify")
            assert id_of(public_key) in (await either.get("ingest", "/ready"))[1]
        for upload in uploads:
            assert await upload.used_no_attempt()
            assert "will be rejected" not in await upload.events()

        assert "Run `sda keys rotate`" in (await either.sda("keys", "retire", id_of(public_key))).err
        await either.sda("files", "erase", *(upload.key for upload in uploads), "--reason", "test", "--yes")
        assert (await either.sda("keys", "retire", id_of(public_key))).status == 0
        await either.until_ready()


async def test_a_replica_with_only_a_wrong_key_stops_no_other(posix, user, tmp_path):
    async with posix.further_key(tmp_path) as (public_key, _):
        await posix.supervisor.start(
            "ingest-2", posix.node.daemon("ingest-2", SDA_PRIVATE_KEYS=str(tmp_path / "further"))
        )
        try:
            await eventually(lambda: posix.database.fetch("SELECT FROM workers WHERE waiting_for LIKE 'keys: %'"))
            await asyncio.gather(*[(await posix.upload(user, name)).ready() for name in "abcd"])
        finally:
            await posix.supervisor.stop("ingest-2")
        assert id_of(public_key) not in (await posix.sda("keys", "list")).out


async def test_a_key_that_uploads_wait_for_is_counted_and_is_not_retired(posix, user, tmp_path):
    async with posix.further_key(tmp_path) as (public_key, both), posix.replica("ingest-2", **both):
        uploads = [await upload_for(posix, user, name, public_key).announced() for name in "ab"]

        async def waiting_is(count):
            listed = (await posix.sda("keys", "list", "--json")).json
            return [key["uploads"] for key in listed if key["key"] == id_of(public_key)] == [count]

        await eventually(lambda: waiting_is(2))
        refused = await posix.sda("keys", "retire", tmp_path / "further.pub")
        assert (refused.status, "wait in the inbox for this key: 2" in refused.err) == (2, True)

        for upload in uploads:
            posix.inbox.delete(upload.key)
        await eventually(lambda: waiting_is(0))
        assert (await posix.sda("keys", "retire", tmp_path / "further.pub")).status == 0
