"""Each cause is brought about for real, named by the command, and cured by the remedy that it prints."""

import re
import shlex
import signal
from datetime import timedelta
from functools import partial

import pytest

from sda_common.files.records import File
from sda_common.reports import diagnosis
from sda_common.reports.survey import Queue, Survey
from tests.faults.test_crashes import LARGE, POISONED
from tests.harness import poisoned_verify
from tests.harness.uploads import checksums
from tests.harness.waiting import eventually


async def entry_of(upload, *options):
    result = await upload.rig.sda("stuck", "--json", *options)
    assert result.status == bool(result.json)
    return next(
        (each for each in result.json if (each["user"], each["filepath"]) == (upload.user, upload.filepath)), None
    )


async def named(upload, cause, *options):
    seen = []

    async def diagnosed():
        seen.append(entry := await entry_of(upload, *options))
        return entry and entry["cause"] == cause and entry

    try:
        return await eventually(diagnosed)
    except AssertionError:
        raise AssertionError(f"wanted {cause}, got {seen[-1]}") from None


async def run_commands_of(entry, rig):
    commands = re.findall("`sda ([^`]+)`", entry["remedy"])
    assert commands
    for command in commands:
        assert (await rig.sda(*shlex.split(command))).status == 0


async def start_daemon_of(entry, rig):
    await rig.start(re.search(r"sda-(\w+)", entry["remedy"])[1])


async def test_nobody_consumes_the_queue(posix, user):
    upload = await posix.upload(user, "unannounced.part")
    stages = [("ingest", "trigger", None), ("verify", "verify", "archived"), ("finalize", "accession", "verified")]
    async with posix.without("ingest", "verify", "finalize"):
        await upload.send("ingest")
        for daemon, kind, state in stages:
            if daemon == "finalize":
                await upload.expect("verified")
                await upload.send("accession")
            await eventually(partial(upload.tasks, kind, "open"))
            entry = await entry_of(upload)  # at once
            assert (entry["cause"], entry["state"]) == ("no_consumer", state)
            if state:
                shown = (await posix.sda("files", "show", upload.key, "--json")).json
                assert (shown["cause"], shown["remedy"]) == (entry["cause"], entry["remedy"])
                assert f"Remedy: Start sda-{daemon}" in (await posix.sda("stuck")).out
            await start_daemon_of(entry, posix)
        await upload.expect("completed")
    assert await entry_of(upload, "--after", "0") is None


@pytest.mark.slow
async def test_a_backlog_but_not_the_long_job_in_front_of_it(posix, user):
    waiting = await posix.upload(user, size=17 * 2**20)
    async with posix.changed("ingest", SDA_CONCURRENCY="1"), posix.endless_upload(user, size=16 * 2**30) as running:
        await running.send("ingest")
        await running.being_read()
        await waiting.send("ingest")
        await waiting.in_state("submitted")
        entry = await named(waiting, "backlog", "--after", "0")
        assert await entry_of(running, "--after", "0") is None
        [job] = (await posix.sda("status", "--json")).json["jobs"]
        assert (job["filepath"], job["size"]) == (running.filepath, 16 * 2**30)
        assert job["done"] > 0 < job["bytes_per_second"] and job["seconds_left"] > 0  # noqa: PT018

        assert "add replicas of sda-ingest" in entry["remedy"]
        async with posix.replica("ingest-2"):
            await waiting.completed()
            await running.send("cancel")
            await running.in_state("cancelled")


@pytest.mark.slow
async def test_a_job_stalls_and_its_worker_dies(s3, user):
    upload = await s3.upload(user, size=LARGE)
    async with s3.slowed("verify") as proxy:
        await upload.send("ingest")
        await proxy.holding.wait()
        await named(upload, "job_stalled", "--after", "0")
        await s3.supervisor.stop("verify", signal.SIGKILL)
        entry = await named(upload, "worker_died")
        assert entry["detail"].startswith("verify@")
        await start_daemon_of(entry, s3)
        await upload.completed()


async def test_a_file_is_in_the_backlog_of_a_draining_worker(posix, user):
    upload = await posix.announced(user)
    busy = Survey(queues=[Queue(name="archived", waiting=9, consumers=1, daemon="verify")])
    async with posix.without("verify"):
        await upload.send("ingest")
        file = File.of(await upload.in_state("archived"))
        await posix.database.execute(
            "INSERT INTO workers (name, daemon, lacks) VALUES ($1, 'verify', '{daemon}')", user
        )
        cause = (await diagnosis.report(posix.database, busy, timedelta(), file)).cause
        await posix.database.execute("DELETE FROM workers WHERE name = $1", user)
    assert cause == "backlog"
    await upload.completed()


async def test_a_message_is_not_called_unsent_in_the_moment_after_it_is_written(posix, user):
    file_id = (await (await posix.announced(user)).in_state("uploaded"))["id"]
    write = "INSERT INTO tasks (kind, owner, file_id, due_at) VALUES ('files.error', '', $1, now() - $2::interval)"

    async def causes_after(seconds, sql):
        await sql.execute(write, file_id, timedelta(seconds=seconds))
        groups = await diagnosis.stuck(sql, Survey(), timedelta())
        await sql.execute("DELETE FROM tasks WHERE file_id = $1 AND kind = 'files.error'", file_id)
        return [file.cause for group in groups for file in group.files if file.id == file_id]

    # In a transaction the clock stands still, and no worker sees the message.
    assert await posix.database.transact(partial(causes_after, 0.5)) == []
    assert await posix.database.transact(partial(causes_after, 3)) == ["outbox_unsent"]


async def test_a_retry_is_due_and_then_the_message_is_a_dead_letter(posix, user):
    upload = await posix.upload(user, size=poisoned_verify.RAISES)
    async with posix.changed("verify", command=POISONED, SDA_RETRY_SECONDS="600", SDA_MAX_ATTEMPTS="2"):
        await upload.send("ingest")
        entry = await named(upload, "retry_due")
        [retry] = await upload.tasks("verify", "open")
        assert f"{retry['due_at']:%Y-%m-%d %H:%M:%S} UTC" in entry["remedy"]
        await run_commands_of(entry, posix)
        entry = await named(upload, "dead_letter")
        assert "a bug that one file sets off" in entry["detail"]
        past_the_end = await posix.sda("stuck", "--offset", "100000")
        assert (past_the_end.status, "dead_letter (" in past_the_end.out) == (1, True)
    await run_commands_of(entry, posix)
    await upload.completed()
    assert await entry_of(upload, "--after", "0") is None


@pytest.mark.slow
async def test_the_broker_is_down_and_then_the_outbox_is_unsent(posix, user):
    unsubmitted = await posix.announced(user, "unsubmitted")
    async with posix.without("rabbitmq"):
        upload = await posix.upload(user)
        for each in (upload, unsubmitted):
            await named(each, "broker_down")
        assert (await posix.sda("status", "--json")).json["broker_error"]
        await posix.supervisor.stop("inbox")
    await start_daemon_of(await named(upload, "outbox_unsent"), posix)
    await upload.expect("inbox")


@pytest.mark.slow
async def test_the_broker_refuses_a_message_and_the_lag_shows_it(posix, user):
    upload = await posix.upload(user)

    async def lag_exceeds_the_pause_between_tries():
        return (await posix.sda("status", "--json")).json["outbox_lag_seconds"] > 3

    async with posix.unbound("to_cega", "files.verified"):
        await upload.send("ingest")
        assert "NO_ROUTE" in (await named(upload, "outbox_unsent"))["detail"]
        await eventually(lag_exceeds_the_pause_between_tries)
    await upload.completed()


@pytest.mark.slow
async def test_a_daemon_has_the_broker_and_not_the_database(posix, user):
    upload = await posix.upload(user)
    await posix.database.execute("ALTER ROLE sda_verify NOLOGIN")
    try:
        await posix.database.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'sda_verify'"
        )
        await upload.send("ingest")
        assert "the log of sda-verify" in (await named(upload, "worker_silent"))["remedy"]
        assert re.search("verify +not running", (await posix.sda("status")).out)
    finally:
        await posix.database.execute("ALTER ROLE sda_verify LOGIN")
    await upload.completed()


async def test_an_accession_has_come_and_its_trigger_has_not(posix, user):
    upload = await posix.announced(user)
    await upload.send("accession")
    await named(upload, "trigger_missing", "--after", "0")
    assert await entry_of(upload) is None
    async with posix.without("verify", "finalize"):
        await upload.send("ingest")
        await upload.in_state("archived")
        file, sound = File.of((await upload.rows())[0]), Survey()
        assert (await diagnosis.report(posix.database, sound, timedelta(), file)).cause != "trigger_missing"
    await upload.expect("completed")


async def test_storage_is_away(posix, user):
    upload = await posix.upload(user)
    await upload.expect("inbox")
    with posix.unmounted("archive"):
        await upload.send("ingest")
        assert "seems not to be mounted" in (await named(upload, "outage"))["detail"]
    await upload.completed()


@pytest.mark.slow
async def test_the_link_is_down(posix, user):
    upload = await posix.upload(user)
    await upload.verified()
    await posix.cut_link()
    try:
        await upload.send("accession")
        assert "`sda doctor`" in (await named(upload, "link_down"))["remedy"]
        assert (await posix.sda("status", "--json")).json["link"] == {"outbound": False, "inbound": False}
        findings = (await posix.sda("doctor", "--json")).json
        assert [each["check"] for each in findings if each["result"] == "fault"].count("link") == 2
    finally:
        await posix.mend_link()
    await upload.expect("completed")


async def test_somebody_has_deleted_the_files_task(posix, user):
    upload = await posix.upload(user)
    async with posix.without("verify"):
        await upload.send("ingest")
        file_id = (await upload.in_state("archived"))["id"]
        await posix.database.execute("DELETE FROM tasks WHERE kind = 'verify' AND file_id = $1", file_id)
    await run_commands_of(await named(upload, "message_lost", "--after", "0"), posix)
    await upload.completed()
    assert await entry_of(upload, "--after", "0") is None


async def test_central_ega_has_not_answered(posix, user):
    upload = await posix.upload(user)
    await upload.verified()
    assert await entry_of(upload) is None
    await run_commands_of(await named(upload, "central_silent", "--after", "0"), posix)
    await upload.expect("verified", count=2)
    await upload.completed()


async def test_an_accession_conflicts(posix, user):
    upload = await posix.upload(user)
    await upload.verified()
    await upload.send("accession", decrypted_checksums=checksums(b"other"))
    await run_commands_of(await named(upload, "accession_conflict"), posix)
    assert await entry_of(upload) is None
    await upload.expect("verified", count=2)
    await upload.completed()
