import asyncio
import json

import aio_pika
import pytest

from tests.harness.journey import Upload
from tests.harness.uploads import SEALED, checksums
from tests.harness.waiting import eventually


async def settled(upload):
    """The states of the files at the path, once every order for it has been applied."""

    async def all_applied():
        done = await upload.tasks("trigger", "done") + await upload.tasks("cancel", "done")
        return len(done) == upload.orders

    await eventually(all_applied)
    return [row["state"] for row in await upload.rows()]


async def test_a_trigger_that_comes_many_times_at_once_gives_one_body_and_many_answers(either, user):
    upload = await either.upload(user, size=5 * 2**20)
    async with either.replica("ingest-2", "verify-2", "finalize-2"):
        triggers = await asyncio.gather(*(upload.send("ingest") for _ in range(6)))
        await eventually(lambda: {answer.correlation_id for answer in upload.received("verified")} == set(triggers))
        await asyncio.gather(*(upload.send("accession") for _ in range(6)))
        await upload.expect("completed", count=6)
    assert len(await upload.rows()) == len(await upload.bodies()) == 1
    assert [(await upload.events()).count(state) for state in ("archived", "verified", "ready")] == [1, 1, 1]


@pytest.mark.parametrize("fields", [{}, {"encrypted_checksums": None}])
async def test_a_repeated_trigger_gets_the_same_answer_again(workbench, user, fields):
    [good], bad = await workbench.ready(user, "good"), await Upload(workbench, user, "bad", b"plain").put()
    workbench.inbox.delete(good.key)
    await workbench.order("ingest", good, **fields)
    assert [answer["accession_id"] for answer in good.received("completed")] == [good.accession_id] * 2
    for count in (1, 2):
        await workbench.order("ingest", bad, **fields)
        assert len(bad.received("error")) == count
    assert len(await good.rows()) == len(await bad.rows()) == 1


async def test_a_trigger_with_a_corrected_checksum_is_a_new_try(workbench, user):
    upload = await workbench.announced(user)
    await workbench.order("ingest", upload, encrypted_checksums=checksums(b"something else", ["sha256"]))
    assert upload.received("error")
    await workbench.order("ingest", upload)
    await workbench.order("accession", upload)
    assert upload.received("completed")


async def test_cancel_works_in_every_state(workbench, user):
    states = ("uploaded", "archived", "verified", "failed")
    uploads = {state: await workbench.announced(user, state) for state in states}
    uploads["rejected"] = await workbench.announce(await Upload(workbench, user, "rejected", b"plain").put())
    await workbench.order("ingest", uploads["verified"], uploads["failed"], uploads["rejected"])
    await workbench.database.execute("UPDATE files SET state = 'failed' WHERE inbox_path = $1", uploads["failed"].key)
    await uploads["archived"].send("ingest")
    await workbench.work("ingest")

    for state, upload in uploads.items():
        await upload.in_state(state)
        await upload.send("cancel")
        await workbench.work("ingest")
        await upload.in_state("cancelled")

    await workbench.work()
    for upload in uploads.values():
        assert await upload.leaves_nothing()
    assert not uploads["archived"].received("verified", "error")


@pytest.mark.slow
async def test_cancel_stops_a_copy_while_every_worker_is_busy(posix, user):
    async with (
        posix.changed("ingest", SDA_CONCURRENCY="1"),
        posix.endless_upload(user, "running") as running,
        posix.endless_upload(user, "waiting") as waiting,
    ):
        await running.send("ingest")
        await running.being_read()
        for upload in (waiting, running):
            await upload.send("ingest")
            await upload.send("cancel")
            await upload.in_state("cancelled")
        await (await posix.announced(user)).ready()
        assert await running.leaves_nothing()
        assert await posix.metric("ingest", "sda_read_bytes_total") < 8 * 2**30


@pytest.mark.slow
async def test_cancel_stops_a_verification(s3, user):
    upload = await s3.announced(user, size=40 * 2**20)
    async with s3.slowed("verify") as proxy:
        await upload.send("ingest")
        await proxy.holding.wait()
        await upload.send("cancel")
        assert await upload.leaves_nothing()
    assert not upload.received("verified", "error")


async def test_the_order_that_central_ega_sent_last_wins(posix, user):
    orders = ["ingest cancel", "cancel ingest", "ingest cancel ingest", "ingest ingest cancel", "ingest cancel cancel"]
    uploads = [await posix.upload(user, f"{order}.part") for order in orders]
    # While ingest is away, its two queues fill, and so lose the order between them.
    async with posix.without("ingest"):
        for upload, order in zip(uploads, orders, strict=True):
            for kind in order.split():
                await upload.send(kind)
    for upload, order in zip(uploads, orders, strict=True):
        assert ((await settled(upload))[-1] == "cancelled") == order.endswith("cancel"), order
        if order.endswith("ingest"):
            await upload.completed()
        await eventually(lambda: upload.has_bodies(int(order.endswith("ingest"))))  # noqa: B023


async def test_the_order_survives_interceptors_that_die(posix, user):
    async def send(number):  # not through federation, which promises no order
        body = json.dumps({"type": "cancel", "user": user, "filepath": str(number)}).encode()
        await channel.default_exchange.publish(aio_pika.Message(body, correlation_id=user), "from_cega")

    async def journalled(last):
        rows = await posix.database.fetch("SELECT body FROM journal WHERE correlation_id = $1 ORDER BY id", user)
        numbers = [int(json.loads(row["body"])["filepath"]) for row in rows]
        return last in numbers and numbers

    async with posix.replica("interceptor-2"), posix.channel() as channel:
        async with posix.without("interceptor"):
            with posix.frozen("interceptor-2"):
                for number in range(150):
                    await send(number)
            await eventually(lambda: journalled(0))
            await posix.supervisor.stop("interceptor-2", 9)
            await send(150)
        numbers = await eventually(lambda: journalled(150))
    # A message may come twice, but then so does every later one.
    assert list(dict.fromkeys(reversed(numbers))) == list(reversed(range(151)))


@pytest.mark.parametrize("fields", [{}, {"encrypted_checksums": None}])
async def test_a_new_upload_to_a_path_is_a_new_file_and_harms_none(workbench, user, fields):
    await workbench.order("ingest", await Upload(workbench, user, "a", b"plain").put(), **fields)
    for _ in range(2):
        upload = await workbench.announced(user, "a")
        await workbench.order("ingest", upload, **fields)
        await workbench.order("accession", upload)
    await workbench.order("cancel", upload, upload, **fields)
    assert [row["state"] for row in await upload.rows()] == ["rejected", "ready", "cancelled"]
    assert await upload.has_bodies(2)


async def test_a_rename_or_removal_gives_a_right_result_or_a_clear_rejection(posix, user):
    renamed, removed = await posix.upload(user, "renamed"), await posix.upload(user, "removed")
    path = posix.node.path / "inbox" / renamed.key
    await removed.expect("inbox")
    async with posix.without("verify"):
        await removed.send("ingest")
        await removed.in_state("archived")
        posix.inbox.delete(removed.key)
        await removed.expect("inbox", operation="remove")
    await removed.completed()

    path.rename(path.with_name("elsewhere"))
    await renamed.send("ingest")
    assert "not in your inbox" in (await renamed.expect("error"))["reason"]
    renamed.filepath = "elsewhere"
    await renamed.ready()


@pytest.mark.slow
async def test_an_upload_that_is_removed_halfway_is_rejected_and_can_come_again(s3, user):
    halfway = await s3.upload(user, size=150 * 2**20)
    async with s3.slowed("ingest") as proxy:
        await halfway.send("ingest")
        await proxy.holding.wait()
        s3.inbox.delete(halfway.key)
        proxy.release()
        assert "changed after it was submitted" in (await halfway.expect("error"))["reason"]
        assert await halfway.leaves_nothing()
        await (await halfway.put()).ready()  # the same bytes again, and so the same ETag


async def test_a_trigger_without_a_checksum_is_held_to_what_the_inbox_announced(posix, user):
    upload = await posix.upload(user, size=2 * SEALED)
    await upload.expect("inbox")
    async with posix.without("inbox"):
        await Upload(posix, user, upload.filepath, upload.content[: 124 + SEALED]).put()
        await upload.send("ingest", encrypted_checksums=None)
        assert "differs from the announced" in (await upload.expect("error", "verified")).body.get("reason", "")


async def test_cancel_works_while_the_inbox_is_away(posix, user):
    upload = await posix.announced(user)
    await upload.verified()
    with posix.unmounted("inbox"):
        await upload.send("cancel")
        await upload.in_state("cancelled")
