import asyncio
import json
import re
import shutil
from functools import partial
from uuid import uuid4

import pytest

from sda_common.concurrency import in_thread
from sda_common.storage.layout import new_body_key
from tests.common.test_storage import LARGE, stalling
from tests.harness.journey import Upload, stream
from tests.harness.waiting import eventually

EAGER = {"SDA_JANITOR_INTERVAL_SECONDS": "0.2", "SDA_JANITOR_REDRIVE_SECONDS": "0.5"}


async def rounds_pass(rig, chore, count=3):
    labels = {"chore": chore, "outcome": "done"}
    so_far = await rig.metric("janitor", "sda_janitor_rounds_total", **labels)
    await eventually(lambda: rig.metric_exceeds(so_far + count, "janitor", "sda_janitor_rounds_total", **labels))


async def test_each_stage_has_its_message_and_goes_on_without_it(posix, user):
    upload = await posix.upload(user)
    stages = [("ingest", "ingest", "trigger"), ("verify", "archived", "verify"), ("finalize", "accession", "accession")]
    async with posix.without("ingest", "verify", "finalize"), posix.channel() as channel:
        ready = asyncio.create_task(upload.ready())
        for daemon, name, kind in stages:
            [task] = await eventually(partial(upload.tasks, kind, "open"))
            queue = await channel.get_queue(name)
            while True:
                message = await eventually(partial(queue.get, no_ack=True, fail=False))
                if message.correlation_id == task["correlation_id"] and json.loads(message.body)["kind"] == kind:
                    break
            assert json.loads(message.body)["task_id"] == str(task["id"])
            await posix.start(daemon)
        await ready


@pytest.mark.slow
async def test_nothing_is_lost_when_the_broker_loses_all_its_data(posix, user):
    awaiting, inside, leaving = [await posix.upload(user, name) for name in ("awaiting", "inside", "leaving")]
    for upload in (awaiting, leaving):
        await upload.verified()
        await eventually(partial(upload.tasks, "files.verified", "done"))
    await posix.database.execute("UPDATE broker_watch SET delivered_until = clock_timestamp()")
    async with posix.without("verify"):
        async with posix.without("finalize"):
            await inside.send("ingest")
            await leaving.send("accession")
            await eventually(lambda: leaving.tasks("accession", "open"))
            await eventually(lambda: inside.tasks("verify", "open"))
            await posix.cut_link()
        await eventually(lambda: leaving.tasks("files.completed", "done"))
        async with posix.without("rabbitmq"):
            assert not leaving.received("completed")
            shutil.rmtree(posix.node.path / "servers/rabbitmq/data")

    await leaving.expect("completed")
    await inside.completed()
    await awaiting.expect("verified", count=2)

    # What Central EGA had sent and the node had not journalled is beyond the node's reach.
    await eventually(lambda: posix.metric("janitor", "sda_broker_lost_since_seconds"))
    [finding] = [each for each in (await posix.sda("doctor", "--json")).json if each["check"] == "broker's data"]
    assert (finding["result"], "helpdesk to send again" in finding["fix"]) == ("fault", True)
    assert (await posix.sda(*re.search("`sda (.*?)`", finding["fix"])[1].split())).status == 0
    await inside.expect("completed", count=2)
    assert (await posix.sda("status", "--json")).json["broker_lost_since"] is None


async def test_messages_are_sent_again_from_a_time_on_unless_they_are_no_longer_true(posix, user):
    earlier, mended = await posix.announced(user, "earlier"), posix.new_upload(user, "mended")
    await earlier.ready()
    since = await posix.database.fetchval("SELECT clock_timestamp()")
    bad = await Upload(posix, user, "bad", b"plain").announced()
    for upload in (bad, mended):
        await upload.send("ingest")
        await upload.expect("error")
    await (await mended.announced()).ready()

    result = await posix.sda("central", "resend", "--since", since.isoformat(), "--json")

    assert result.json == {"files.completed": 1, "files.error": 1, "files.inbox": 2, "files.verified": 1}
    assert (await bad.expect("error", count=2)).body == bad.received("error")[0].body
    await mended.expect("completed", count=2)
    assert (len(mended.received("error")), len(earlier.received("completed"))) == (1, 1)
    assert (await posix.sda("central", "resend", "--since", "last week")).status == 2


async def test_an_overdue_accession_is_asked_for_again_once_in_a_while(posix, user):
    upload = await posix.upload(user)
    first = await upload.verified()
    async with posix.changed("janitor", **EAGER):
        [request] = await eventually(lambda: upload.tasks("files.verified", "done"))
        await rounds_pass(posix, "ask for overdue accessions")
        assert len(upload.received("verified")) == 1

        await posix.database.execute("UPDATE tasks SET ended_at = now() - '25h'::interval WHERE id = $1", request["id"])
        query = "UPDATE files SET state_since = now() - '25h'::interval WHERE id = $1"
        await posix.database.execute(query, request["file_id"])
        assert (await upload.expect("verified", count=2)).body == first.body
        await rounds_pass(posix, "ask for overdue accessions", 8)
    assert len(upload.received("verified")) == 2


async def test_orphaned_partials_are_removed_and_unknown_bodies_are_not(either):
    archive, orphan, unknown = either.archive, new_body_key(uuid4()), new_body_key(uuid4())
    archive.write(unknown, 4, stream(b"body"))
    async with either.changed("janitor", **EAGER):
        with either.frozen("janitor"):
            writing = asyncio.create_task(in_thread(archive.write, orphan, len(LARGE), stalling(LARGE[: 2**20])))
            await eventually(lambda: archive.partials(orphan))
        await eventually(lambda: not archive.partials(orphan))
        writing.cancel()
        await asyncio.wait([writing])
        await rounds_pass(either, "remove orphaned partials")
    assert unknown in await either.bodies()
    archive.delete(unknown)


@pytest.mark.slow
async def test_a_running_job_is_left_alone(s3, user):
    upload = await s3.upload(user, size=80 * 2**20)
    async with s3.slowed("ingest") as proxy:
        await upload.send("ingest")
        await proxy.holding.wait()
        async with s3.changed("janitor", **EAGER):
            await rounds_pass(s3, "remove orphaned partials", 8)
            assert s3.archive.partials(await upload.body_key())
            proxy.release()
            await upload.completed()


async def test_old_messages_are_pruned_but_not_open_ones_or_the_files_history(posix, user):
    done, held = await posix.upload(user, "done"), posix.new_upload(user, "held")
    await done.ready()
    await held.send("accession")
    await done.send("accession", accession_id="EGAF999999999999")
    await eventually(lambda: done.tasks("accession", "dead"))

    async def left():
        query = "SELECT inbox_path FROM journal WHERE inbox_path LIKE $1 || '/%' ORDER BY id"
        return [row[0] for row in await posix.database.fetch(query, user)] == [held.key, done.key]

    async with posix.changed("janitor", **EAGER, SDA_JANITOR_RETENTION_DAYS="0.00001"):
        await eventually(left)
    assert not await done.tasks("verify", "done")
    assert await done.tasks("accession", "dead")
    assert "ready" in await done.events()
    await (await held.put()).send("ingest")
    await held.expect("completed")
