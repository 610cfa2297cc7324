import asyncio
import json
from uuid import UUID, uuid4

import aio_pika
import pytest

from tests.harness.uploads import checksums
from tests.harness.waiting import eventually
from tests.pipeline.test_secrets import files_holding


async def journalled(rig, correlation_id):
    query = "SELECT * FROM journal WHERE correlation_id = $1"
    return (await eventually(lambda: rig.database.fetch(query, correlation_id)))[0]


async def take_from(rig, queue, correlation_id):
    taken, broker = asyncio.Queue(), rig.broker()
    broker.subscribe(queue, 100, taken.put_nowait)
    async with asyncio.timeout(60), broker.connected():
        while True:
            delivery = await taken.get()
            await delivery.acknowledge()
            if delivery.correlation_id == correlation_id:
                return json.loads(delivery.body)


async def test_a_message_is_journalled_without_its_unknown_fields(posix, user):
    body = b'\xef\xbb\xbf{ "user":"%s",\r\n"type" : "cancel", "filepath":"x", "extra": "\\u0000"}' % user.encode()
    entry = await journalled(posix, await posix.central.send(body))
    assert json.loads(entry["body"]) == {"type": "cancel", "user": user, "filepath": "x"}


async def test_bare_properties_extra_fields_and_upper_case_are_accepted(posix, user):
    upload = await posix.upload(user)
    listed = [{key: value.upper() for key, value in each.items()} for each in checksums(upload.content)]
    message = {"type": "ingest", "user": user, "filepath": upload.filepath, "encrypted_checksums": listed, "new": [1]}
    await posix.central.send_amqp(aio_pika.Message(json.dumps(message).encode()))

    verified = await upload.expect("verified")
    assert verified["encrypted_checksums"] == checksums(upload.content)
    assert UUID(verified.correlation_id)


async def test_a_reused_correlation_id_does_not_mix_files_up(posix, user):
    uploads, shared = [await posix.upload(user, name) for name in "ab"], f"not a UUID {user}"
    for upload in uploads:
        await upload.send("ingest", shared)
    for upload in uploads:
        assert (await upload.expect("verified")).correlation_id == shared
        await upload.completed()


async def test_a_heartbeat_is_counted_and_dropped(posix):
    before = await posix.metric("interceptor", "sda_central_messages_total", type="heartbeat")
    correlation_id = await posix.central.send({"type": "heartbeat"})
    await eventually(
        lambda: posix.metric_exceeds(before, "interceptor", "sda_central_messages_total", type="heartbeat")
    )
    assert not await posix.database.fetch("SELECT FROM tasks WHERE correlation_id = $1", correlation_id)


async def test_confidential_bodies_are_passed_on_and_kept_nowhere_else(posix):
    secret = uuid4().hex
    message = {"type": "password.updated", "user": "someone", "password_hash": secret}
    broken = [json.dumps(message)[:-1].encode(), {**message, "type": "password.reset"}, [message]]
    broken += [json.dumps(json.dumps(message)).encode(), {"payload": message}, {"Type": "x", "hash": secret}]
    for variant in broken:
        assert (await journalled(posix, await posix.central.send(variant)))["body"] is None
    await journalled(posix, await posix.central.send({**message, "type": "cancel", "filepath": "a"}))
    correlation_id = await posix.central.send(message)

    assert await take_from(posix, "download", correlation_id) == message
    assert (await journalled(posix, correlation_id))["type"] == "password.updated"
    for folder in ("logs", "servers/postgres"):
        assert files_holding(posix.node.path / folder, [secret.encode()]) == set()


@pytest.mark.slow
async def test_the_download_queue_drops_its_oldest_messages_at_its_limit(posix):
    async with posix.channel() as channel:
        for number in range(18):
            message = aio_pika.Message(bytes(16_000_000), correlation_id=str(number))
            await channel.default_exchange.publish(message, "download")
        queue = await channel.get_queue("download")
        assert (await queue.get(no_ack=True)).correlation_id == "2"  # sixteen fit in 256 MiB
        await queue.purge()


async def test_messages_that_arrive_together_keep_their_order_around_a_bad_one(posix, user):
    messages = [{"type": "cancel", "user": user, "filepath": str(number)} for number in range(60)]
    messages[30] = {"type": "cancel", "user": 7}
    with posix.frozen("interceptor"):
        sent = [await posix.central.send(message) for message in messages]
    await journalled(posix, sent[-1])

    query = """
        SELECT journal.correlation_id, kind, tasks.body FROM journal JOIN tasks ON journal_id = journal.id
        WHERE journal.correlation_id = ANY($1) ORDER BY journal.id
    """
    rows = await posix.database.fetch(query, sent)
    assert [row["correlation_id"] for row in rows] == sent
    assert [json.loads(row["body"]).get("filepath") for row in rows] == [each.get("filepath") for each in messages]
    assert [row["kind"] for row in rows] == ["cancel"] * 30 + ["from_cega"] + ["cancel"] * 29
