"""A trigger, cancel or accession that the node has given up on, or that has to wait."""

import pytest

from sda_common.actions import letter_actions
from sda_common.errors import SdaError
from sda_common.reports import dead_letters
from tests.harness.uploads import checksums
from tests.operations.test_actions import failing


async def dead(bench, upload, kind, right, **fields):
    async with failing(bench, "ingest", right):
        await upload.send(kind, **fields)
        await bench.work("ingest")
    [letter] = await upload.tasks(kind.replace("ingest", "trigger"), "dead")
    return letter["id"]


async def states(upload):
    return [row["state"] for row in await upload.rows()]


async def test_a_failing_message_fails_no_file_at_its_path(workbench, user):
    waiting = await workbench.upload(user)
    await waiting.send("ingest")
    await workbench.work("ingest", "verify")
    async with failing(workbench, "finalize", "INSERT ON accessions"):
        await waiting.send("accession")
        await workbench.work("finalize")
    assert (len(await waiting.tasks("accession", "dead")), await states(waiting)) == (1, ["verified"])


async def test_a_replayed_trigger_yields_only_to_a_later_cancel_of_its_own_upload(workbench, user):
    cancelled, other = await workbench.upload(user, "cancelled"), await workbench.upload(user, "other")
    letters = [await dead(workbench, upload, "ingest", "INSERT ON files") for upload in (cancelled, other)]
    await cancelled.send("cancel")
    await other.send("cancel", encrypted_checksums=checksums(b"an older upload"))
    await workbench.work()

    for letter in letters:
        await letter_actions.replay(workbench.database, letter, "test")
    await workbench.work()
    assert (await states(cancelled), await states(other)) == ([], ["verified"])


async def test_a_replayed_cancel_spares_a_file_that_was_triggered_after_it(workbench, user):
    upload = await workbench.upload(user)
    await upload.send("ingest")
    await workbench.work()
    letter = await dead(workbench, upload, "cancel", "UPDATE (cancelled_by) ON files")
    await upload.send("ingest")
    await workbench.work()

    await letter_actions.replay(workbench.database, letter, "test")
    await workbench.work()
    assert await states(upload) == ["verified"]


async def test_of_two_early_accessions_the_first_is_kept_whichever_is_due_first(workbench, user):
    upload = await workbench.upload(user)
    await upload.send("ingest")
    first = await upload.send("accession")
    await upload.send("accession", accession_id="EGAF99999999999")
    await workbench.work("ingest", "verify")
    await workbench.database.execute("UPDATE tasks SET due_at = now() + '1h' WHERE correlation_id = $1", first)
    for worker in await workbench.workers("finalize"):
        await workbench.run(worker)

    await workbench.work()
    assert [row["accession_id"] for row in await upload.rows()] == [upload.accession_id]


@pytest.mark.parametrize("kind", ["submission", "job_entry"])
async def test_a_jobs_task_cannot_be_discarded_since_the_job_would_never_end(database, kind):
    give_up = """
        INSERT INTO tasks (kind, owner, status, ended_at, error_code, reason)
        VALUES ($1, 'ann', 'dead', now(), 'attempts_exhausted', '') RETURNING id
    """
    letter = await database.fetchval(give_up, kind)
    with pytest.raises(SdaError, match="Replay it"):
        await letter_actions.discard(database, letter, "test")
    assert f"`sda dead-letters replay {letter}`" in (await dead_letters.get(database, letter)).remedy
    await letter_actions.replay(database, letter, "test")
    assert await database.fetchval("SELECT status FROM tasks") == "open"
