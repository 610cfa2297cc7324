import asyncio
import signal
import sys

import pytest

from tests.harness import poisoned_verify
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

LARGE = 40 * 2**20
POISONED = [sys.executable, "-m", poisoned_verify.__name__]


@pytest.mark.parametrize("daemon", ["ingest", "verify"])
async def test_work_cut_off_by_kill_9_is_taken_up_again(s3, user, daemon):
    upload = await s3.upload(user, size=LARGE)
    async with s3.slowed(daemon) as proxy:
        await upload.send("ingest")
        await proxy.holding.wait()
        await upload.being_read()
        key = await upload.body_key()
        assert len(s3.archive.partials(key)) == (daemon == "ingest")
        s3.supervisor.send(daemon, signal.SIGKILL)
        proxy.release()
        await upload.completed()
    await eventually(lambda: not s3.archive.partials(key))
    assert await upload.bodies() == {await upload.body_key()}
    assert await upload.used_no_attempt()


async def test_kill_9_leaves_no_partial_file_even_if_the_upload_is_then_rejected(posix, user):
    async with posix.endless_upload(user) as upload:
        await upload.send("ingest")
        await upload.being_read()
        assert posix.archive.partials(await upload.body_key())
        posix.supervisor.send("ingest", signal.SIGKILL)
    await upload.expect("error")
    assert await upload.leaves_nothing()


async def test_a_worker_that_wakes_up_after_its_lease_changes_nothing(s3, user):
    upload = await s3.upload(user, size=LARGE)
    async with s3.slowed("ingest", SDA_CONCURRENCY="1") as proxy:
        await upload.send("ingest")
        await proxy.holding.wait()
        with s3.frozen("ingest"):
            async with s3.replica("ingest-2"):
                await upload.send("ingest")
                await upload.completed()
        proxy.release()
        await eventually(lambda: s3.metric("ingest", "sda_messages_total", outcome="postponed"))
    assert (await upload.events()).count("archived") == 1
    await eventually(lambda: upload.has_bodies(1))


async def test_sigterm_lets_a_job_finish_within_the_deadline(s3, user):
    upload = await s3.upload(user, size=LARGE)
    async with s3.slowed("ingest", SDA_DRAIN_SECONDS="25") as proxy:
        await upload.send("ingest")
        await proxy.holding.wait()
        stopping = asyncio.create_task(s3.supervisor.stop("ingest"))
        await s3.until_waiting_for("daemon", "ingest")
        proxy.release()
        assert await stopping == 0
        await upload.completed()


async def test_sigterm_hands_back_what_does_not_finish(s3, user):
    upload = await s3.upload(user, size=LARGE)
    async with s3.slowed("ingest") as proxy:
        await upload.send("ingest")
        await proxy.holding.wait()
        key = await upload.body_key()  # whose row the janitor removes once the task has been handed back
        assert await s3.supervisor.stop("ingest") == 0
        [row] = await upload.rows()
        [task] = await upload.tasks("archive", "open")
        assert (row["state"], task["lease"], task["starts"]) == ("submitted", None, 0)
        assert s3.archive.partials(key) == []
    await upload.completed()
    assert await upload.used_no_attempt()


async def test_a_task_that_keeps_failing_backs_off_and_ends_as_a_dead_letter(posix, user):
    bad, good = await posix.upload(user, "bad", poisoned_verify.RAISES), await posix.upload(user, "good")
    async with posix.changed("verify", command=POISONED, SDA_CONCURRENCY="1", SDA_RETRY_SECONDS="600"):
        await bad.send("ingest")
        await eventually(lambda: bad.tasks("verify", "open", attempts=1))
        await good.ready()
        waits = []
        for attempts in (1, 2):
            [retry] = await eventually(lambda: bad.tasks("verify", "open", attempts=attempts))  # noqa: B023
            waits.append((retry["due_at"] - retry["started_at"]).total_seconds())
            await posix.database.execute("UPDATE tasks SET due_at = now() WHERE id = $1", retry["id"])
        row = await bad.in_state("failed")

    [letter] = await bad.tasks("verify", "dead")
    assert 600 <= waits[0] < waits[1] / 3
    assert (letter["attempts"], letter["reason"]) == (3, row["reason"])
    assert "ArithmeticError: a bug that one file sets off" in row["reason"]
    assert not bad.received("error")


async def test_a_task_that_kills_its_worker_ends_as_a_dead_letter_and_its_neighbour_does_not(posix, user):
    poison = await posix.upload(user, "poison", poisoned_verify.KILLS)
    neighbour = await posix.upload(user, "neighbour", poisoned_verify.LINGERS)
    async with posix.changed("verify", command=POISONED, SDA_LEASE_SECONDS="1.5"):
        await neighbour.send("ingest")
        await poison.send("ingest")
        assert (await poison.in_state("failed"))["error_code"] == "kills_worker"
        await neighbour.completed()
    assert len(await poison.tasks("verify", "dead")) == 1


async def test_a_message_that_a_crash_left_unsent_is_swept_up(posix, user):
    upload = await posix.announced(user)
    async with posix.changed("verify"), posix.unbound("to_cega", "files.verified"):
        await upload.send("ingest")
        await upload.postponed("files.verified")
        await posix.supervisor.stop("verify", signal.SIGKILL)
    await upload.completed()
