import asyncio
import os
import shutil
import signal
import tempfile
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import pytest

from sda_common.errors import Outage
from sda_common.pipeline import DAEMONS
from sda_common.storage.settings import StorageSettings
from sda_common.storage.volume import Volume
from tests.faults.test_crashes import LARGE
from tests.harness.uploads import checksums
from tests.harness.waiting import eventually

SERVERS = {
    "postgres": ("database", DAEMONS),
    "rabbitmq": ("broker", DAEMONS),
    "minio": ("archive", ["ingest", "verify"]),
}


@asynccontextmanager
async def on_their_way(rig, user, count):
    """Central EGA answers each file as it is verified. The wait for their end begins only after the block."""
    uploads = {str(number): await rig.upload(user, str(number)) for number in range(count)}

    def give_accession(message):
        if message.key == "files.verified" and message["user"] == user:
            rig.central.spawn(uploads[message["filepath"]].send("accession"))

    rig.central.listeners.append(give_accession)
    try:
        for upload in uploads.values():
            rig.central.spawn(upload.send("ingest"))
        yield list(uploads.values())
        await rig.until_ready()
        for upload in uploads.values():
            await upload.expect("verified", decrypted_checksums=checksums(upload.plaintext))
            await upload.expect("completed", accession_id=upload.accession_id)
            await upload.in_state("ready")
    finally:
        rig.central.listeners.remove(give_accession)


async def assert_unharmed(uploads):
    for upload in uploads:
        assert await upload.used_no_attempt()
        assert (await upload.events()).count("ready") == 1


@pytest.mark.slow
@pytest.mark.parametrize("server", SERVERS)
async def test_daemons_wait_for_a_server_that_was_killed_and_go_on(s3, user, server):
    dependency, daemons = SERVERS[server]
    deaths = dict(s3.supervisor.deaths)
    async with on_their_way(s3, user, 30) as uploads:
        await uploads[0].expect("verified")
        await s3.supervisor.stop(server, signal.SIGKILL)
        try:
            await s3.until_waiting_for(dependency, *daemons)
            assert (await s3.get("ingest", "/live"))[0] == 200
        finally:
            await s3.supervisor.start(server)

    await assert_unharmed(uploads)
    assert [s3.supervisor.deaths[name] for name in DAEMONS] == [deaths[name] for name in DAEMONS]


@pytest.mark.slow
async def test_daemons_wait_for_servers_that_hang_and_go_on(s3, user):
    async with on_their_way(s3, user, 30) as uploads:
        await uploads[0].expect("verified")
        with ExitStack() as hanging:
            for server in SERVERS:
                hanging.enter_context(s3.frozen(server))
            for dependency, daemons in SERVERS.values():
                await s3.until_waiting_for(dependency, *daemons)
    await assert_unharmed(uploads)


@pytest.mark.slow
async def test_restarts_of_broker_database_and_storage_do_not_start_long_jobs_again(s3, user):
    verifying, copying = await s3.upload(user, "verifying", LARGE), await s3.upload(user, "copying", LARGE)
    async with s3.slowed("verify") as reads, s3.slowed("ingest") as writes:
        writes.release()
        await verifying.send("ingest")
        await reads.holding.wait()
        writes.hold_after(24 * 2**20)
        await copying.send("ingest")
        await writes.holding.wait()

        async with s3.without("rabbitmq", "postgres"):
            pass
        for proxy in (reads, writes):
            proxy.cut()
            proxy.release()
        for upload in (verifying, copying):
            await upload.completed()

        size = len(copying.content)
        assert await s3.metric("ingest", "sda_read_bytes_total") == 2 * (size - 124)
        assert await s3.metric("verify", "sda_read_bytes_total") == 2 * (size - 124)


@pytest.mark.slow
async def test_a_long_job_outlives_heartbeats_and_the_consumer_timeout(s3, user):
    upload, log = await s3.upload(user, size=LARGE), s3.supervisor.log_of("rabbitmq")
    hurry = """
        application:set_env(rabbit, channel_tick_interval, 200),
        Timeout = [{<<"consumer-timeout">>, 3000}],
        rabbit_policy:set(<<"sda">>, <<"hurry">>, <<"^archived$">>, Timeout, 0, <<"queues">>, <<"test">>).
    """
    await s3.rabbitmqctl("eval", hurry)
    try:
        async with s3.slowed("verify", SDA_BROKER_URL=f"{s3.node.rabbitmq.url('verify')}?heartbeat=1") as proxy:
            earlier = len(log.read_text())
            await upload.send("ingest")
            await eventually(lambda: "has timed out waiting for" in log.read_text()[earlier:])
            proxy.release()
            await upload.completed()
            assert await s3.metric("verify", "sda_read_bytes_total") == len(upload.content) - 124
            assert "missed heartbeats" not in log.read_text()[earlier:]
    finally:
        await s3.rabbitmqctl("clear_policy", "-p", "sda", "hurry")


@pytest.mark.slow
async def test_everything_is_delivered_once_central_ega_is_back(posix, user):
    leaving, arriving = await posix.upload(user, "leaving"), await posix.upload(user, "arriving")
    async with posix.without("verify"):
        await leaving.send("ingest")
        await leaving.in_state("archived")
        await posix.cut_link()
    try:
        await arriving.send("ingest")
        await eventually(lambda: leaving.tasks("files.verified", "done"))
        assert not leaving.received("verified")
        await arriving.in_state("uploaded")
    finally:
        await posix.mend_link()
    for upload in (leaving, arriving):
        await upload.completed()


async def test_ingest_waits_while_the_archive_is_full(posix, user):
    upload, mib = await posix.upload(user), 2**20
    with tempfile.TemporaryDirectory(dir="/dev/shm") as volume:  # one whose free space no other test changes
        there, reserve = posix.with_identity_of("archive", volume), shutil.disk_usage(volume).free // mib - 15
        async with (
            posix.changed("ingest", **there, SDA_ARCHIVE_RESERVE_MIB=str(reserve)),
            posix.changed("verify", "finalize", **there),
        ):
            Path(volume, "ballast").write_bytes(bytes(30 * mib))
            await upload.send("ingest")
            await posix.until_waiting_for("archive", "ingest")
            assert "is full" in (await posix.get("ingest", "/ready"))[1]
            Path(volume, "ballast").unlink()
            await upload.completed()
    assert await upload.used_no_attempt()


async def test_small_files_pass_a_huge_one(posix, user):
    async with posix.endless_upload(user, size=16 * 2**30) as huge:
        await huge.send("ingest")
        await huge.being_read()
        small = [await posix.upload(user, str(number)) for number in range(10)]
        await asyncio.gather(*(upload.ready() for upload in small))
        await huge.in_state("submitted")


async def test_a_file_that_does_not_fit_waits_and_holds_up_no_other(posix, user):
    async with posix.endless_upload(user) as huge:
        os.truncate(posix.node.path / "inbox" / huge.key, 5 * 2**40)
        await huge.send("ingest")
        waiting = await huge.postponed("archive")
        await (await posix.upload(user)).ready()
        assert "is full" in waiting["reason"]
        assert await huge.used_no_attempt()
        await huge.send("cancel")
        await huge.in_state("cancelled")


def test_a_disk_that_fills_during_a_write_is_an_outage(tmp_path):
    volume = Volume(StorageSettings(location=str(tmp_path)))
    with pytest.raises(Outage, match="No space left"), volume.watching_for_outage(), open("/dev/full", "wb", 0) as full:
        full.write(b"x")


async def test_a_queue_that_is_missing_stops_nothing(posix, user):
    upload = await posix.upload(user)
    async with posix.unbound("archived"):
        await upload.ready()
