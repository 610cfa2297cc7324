"""What holds for every protocol, shown with a mounted folder."""

import asyncio
import os
import signal

import aiohttp
import pytest

from collector import runs
from collector.fetcher import Fetcher
from collector.ledger import Ledger
from collector.partners import Offer, connect
from sda_common.actions import source_runs, tokens
from sda_common.errors import BadUpload
from sda_common.reports import sources
from sda_common.sources import Source
from sda_common.states import Role
from sda_common.storage import load_storage
from tests.api.test_api import call
from tests.collector.sources import arrives_at_ready, configure, configured, delivery, finished, outcome, run
from tests.harness.journey import read
from tests.harness.waiting import eventually


@pytest.fixture
def source(user, outgoing):
    return {"user": user, "url": outgoing.as_uri(), "filter": "**/*.c4gh"}


async def scheduled(rig, name, condition):
    async def look():
        report = await sources.report(rig.database, name, None)
        return report.last_run and condition(report) and report

    return await eventually(look)


async def test_only_what_is_new_or_changed_is_fetched_even_after_the_inbox_is_cleared(
    either, user, name, source, outgoing, dataset
):
    mapped, changed = [delivery(either, user, outgoing, path) for path in ("run 1/a.c4gh", "b.c4gh")]
    for path in ("notes.txt", "c.c4gh.part", ".c.c4gh.Xy12Zq"):
        delivery(either, user, outgoing, path)
    (outgoing / "link.c4gh").symlink_to("b.c4gh")
    async with configured(either, **{name: source}):
        first = await run(either, name)
        assert outcome(first) == {"run 1/a.c4gh": None, "b.c4gh": None}
        await arrives_at_ready(mapped)
        await either.central.order("mapping", dataset, [mapped])
        await mapped.until_event("inbox copy removed")
        assert (await run(either, name)).run.bytes == 0

        os.utime(outgoing / mapped.filepath)
        changed = delivery(either, user, outgoing, "b.c4gh")
        assert outcome(await run(either, name)) == {"b.c4gh": None}

    assert [entry.key for entry in either.inbox.scan().entries if user in entry.key] == [changed.key]
    assert read(either.inbox, changed.key) == changed.content

    async def traced():
        return mapped.accession_id in [file.accession_id for file in (await finished(either, first.id)).files]

    await eventually(traced)
    assert len(list(outgoing.rglob("*.*"))) == 6


async def test_plaintext_and_a_file_in_the_way_fail_alone_and_are_tried_again(posix, user, name, source, outgoing):
    (outgoing / "plain.c4gh").write_text("ACGT" * 100)
    own, _, same = (
        await posix.upload(user, "own.c4gh"),
        *(delivery(posix, user, outgoing, f"{n}.c4gh") for n in ("own", "same")),
    )
    await same.put()  # as by a run that died before it could say so
    async with configured(posix, **{name: source | {"every": "1s"}}):
        report = await scheduled(posix, name, lambda report: report.failed_runs >= 2)
        assert {each.filepath: each.error_code for each in report.failures} == {
            "plain.c4gh": "not_crypt4gh",
            "own.c4gh": "not_fetched",
        }
        assert sorted(os.listdir(posix.node.path / "inbox" / user)) == ["own.c4gh", "same.c4gh"]
        assert read(posix.inbox, own.key) == own.content
        assert await eventually(lambda: posix.metric("janitor", "sda_source_failed_runs", source=name))

        posix.inbox.delete(own.key)
        mended = delivery(posix, user, outgoing, "plain.c4gh")
        await mended.expect("inbox")
        report = await scheduled(posix, name, lambda report: report.last_success_at and not report.failures)
        assert (report.failures, read(posix.inbox, mended.key)) == ([], mended.content)
        assert len(report.runs) <= 5  # those that brought nothing are not kept


async def test_a_run_with_a_filter_leaves_the_scheduled_state_as_it_was(posix, user, name, source, outgoing):
    (outgoing / "plain.c4gh").write_text("ACGT" * 100)
    async with configured(posix, **{name: source | {"every": "1h"}}):
        await scheduled(posix, name, lambda report: report.failures)
        before, saved = (
            (await posix.sda("sources", "show", name, "--json")).json,
            (posix.node.path / "sources.yaml").read_text(),
        )
        delivery(posix, user, outgoing, "other.bin")
        waiting = delivery(posix, user, outgoing, "waiting.c4gh")

        result = await posix.sda("sources", "run", name, "--filter", "*.bin", "--json")

        assert (result.status, [file["filepath"] for file in result.json["files"]]) == (0, ["other.bin"])
        after = (await posix.sda("sources", "show", name, "--json")).json
        assert (after | {"runs": 0}, (posix.node.path / "sources.yaml").read_text()) == (before | {"runs": 0}, saved)
        await posix.database.execute("UPDATE sources SET last_run_at = now() - '1h'::interval WHERE name = $1", name)
        await waiting.expect("inbox")


@pytest.mark.slow
async def test_a_file_that_is_still_growing_waits_for_a_later_run(posix, user, name, source, outgoing):
    upload = delivery(posix, user, outgoing, "a.c4gh")
    async with configured(posix, **{name: source | {"settle": "2s"}}):
        running = asyncio.create_task(run(posix, name))
        with (outgoing / "a.c4gh").open("ab", buffering=0) as file:
            while not running.done():
                file.write(b"more")
                await asyncio.sleep(0.01)
        assert (outcome(running.result()), running.result().run.still_changing) == ({}, 1)
        assert outcome(await run(posix, name)) == {"a.c4gh": None}
    assert read(posix.inbox, upload.key) == (outgoing / "a.c4gh").read_bytes()


async def test_a_late_report_does_not_set_a_runs_counts_back_but_a_new_start_does(posix, user, name):
    async def counts_in_turn(sql):  # in a transaction, so that no collector sees the run
        counts = "SELECT (wanted, tried, still_changing, bytes) FROM runs WHERE source = $1"
        await source_runs.create_run(sql, name, user, "test", on_demand=True)
        job_id = (await runs.start(sql, name, may_schedule=False)).job_id
        await Ledger(sql, name, job_id, True, wanted=3, tried=2, still_changing=1).save_progress(9)
        await Ledger(sql, name, job_id, True, wanted=1).save_progress(0)
        after_the_late_one = await sql.fetchval(counts, name)
        await runs.start(sql, name, may_schedule=False)
        after_a_new_start = await sql.fetchval(counts, name)
        await sql.execute("DELETE FROM jobs WHERE id = $1", job_id)
        return after_the_late_one, after_a_new_start

    assert await posix.database.transact(counts_in_turn) == ((3, 2, 1, 9), (0, 0, 0, 0))


@pytest.mark.slow
async def test_replicas_share_sources_a_slow_one_delays_no_other_and_a_dead_ones_run_goes_on(
    posix, user, name, source, outgoing
):
    uploads = [delivery(posix, user, outgoing, f"{number}.c4gh") for number in range(20)]
    slow, broken = source | {"settle": "3s", "folder": "slow"}, source | {"url": "file:///nowhere", "every": "1s"}
    async with (
        posix.replica("collector-2"),
        configured(posix, slow=slow, broken=broken, **{name: source | {"every": "1s"}}),
    ):
        job = await source_runs.request_run(posix.database, "slow", None, None, "test")
        await eventually(lambda: posix.database.fetchval("SELECT started_at FROM runs WHERE job_id = $1", job.id))
        await scheduled(posix, name, lambda report: report.last_success_at)
        assert "/nowhere is not a folder" in (await scheduled(posix, "broken", lambda report: True)).error
        for replica in ("collector", "collector-2"):
            posix.supervisor.send(replica, signal.SIGKILL)

        assert len(outcome(await finished(posix, job.id))) == 20
        fetched = await posix.database.fetchval("SELECT sum(bytes) FROM runs WHERE source = $1", name)
        assert fetched == sum(len(upload.content) for upload in uploads)
    await posix.until_ready()


async def test_the_api_runs_a_source_for_its_own_submitter_and_an_invalid_request_does_nothing(
    posix, user, name, source, outgoing
):
    delivery(posix, user, outgoing, "a.c4gh")
    own, other = [
        await tokens.create(posix.database, f"{who}-{name}"[-60:], Role.SUBMITTER, "test", who) for who in (user, "x")
    ]
    given = {name: source, "off": source | {"enabled": False}, "odd": source | {"evry": "5m"}}
    async with configured(posix, **given), aiohttp.ClientSession(posix.node.env["SDA_API_URL"]) as http:
        for token, path, body, status, complaint in (
            (other, name, {}, 404, "no source"),
            (own, "off", {}, 400, "is disabled"),
            (own, name, {"filter": "../*"}, 400, "below the source"),
            (own, name, {"filter": "[a"}, 400, "not closed"),
            (own, name, {"filtre": "*"}, 422, "filtre"),
        ):
            answer, refusal = await call(http, "POST", f"/api/sources/{path}/runs", token, json=body)
            assert (answer, complaint in refusal["detail"]) == (status, True), refusal
        assert "sources.odd: evry" in (await posix.sda("sources", "run", "odd")).err
        assert (
            (await call(http, "GET", "/api/jobs", own))[1] == (await call(http, "GET", "/api/sources", other))[1] == []
        )

        status, job = await call(http, "POST", f"/api/sources/{name}/runs", own)
        assert (status, outcome(await finished(posix, job["id"]))) == (202, {"a.c4gh": None})
        listed = await posix.sda("sources", "list")
        assert (listed.status, "invalid" in listed.out, "disabled" in listed.out) == (1, True, True)


async def test_a_file_that_was_removed_too_early_comes_back_on_demand(posix, user, name, source, outgoing):
    upload = delivery(posix, user, outgoing, "a.c4gh")
    async with configured(posix, **{name: source}):
        await run(posix, name)
        await upload.in_state("uploaded")
        posix.inbox.delete(upload.key)
        await upload.in_state("cancelled")
        assert outcome(await run(posix, name)) == {"a.c4gh": None}
    assert read(posix.inbox, upload.key) == upload.content


async def test_disabling_a_source_stops_its_run(posix, user, name, source, outgoing):
    delivery(posix, user, outgoing, "a.c4gh")
    async with configured(posix, **{name: source | {"settle": "1h"}}):
        job = await source_runs.request_run(posix.database, name, None, None, "test")
        await eventually(lambda: posix.database.fetchval("SELECT started_at FROM runs WHERE job_id = $1", job.id))
        await configure(posix, **{name: source | {"enabled": False}})
        assert "disabled" in (await finished(posix, job.id)).run.error


def test_what_its_user_uploads_during_a_fetch_is_not_replaced(tmp_path, outgoing):
    (tmp_path / ".sda").mkdir()
    inbox = load_storage("x", {"SDA_X_LOCATION": str(tmp_path)})
    fetcher = Fetcher(connect(Source(user="a", url=outgoing.as_uri())), inbox)

    def fetch(content, known):
        (outgoing / "a").write_bytes(content)
        return fetcher.fetch(Offer("a", "a", fetcher.look(Offer("a", "a"))), "user/a", known)

    def write_after_the_user(*arguments, write=inbox.write, **options):
        (tmp_path / "user/a").write_bytes(b"the user's own")
        write(*arguments, **options)

    first, inbox.write = fetch(b"crypt4gh 1", None), write_after_the_user
    with pytest.raises(BadUpload, match="another file is at its place"):
        fetch(b"crypt4gh 22", first)
    assert read(inbox, "user/a") == b"the user's own"
