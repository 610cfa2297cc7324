import getpass
import re
from contextlib import asynccontextmanager
from functools import partial

import pytest

from sda.provisioning.database import migrate
from sda_common.actions import file_actions, selection
from sda_common.reports.lookup import Filter
from tests.faults.test_crashes import POISONED
from tests.harness import poisoned_verify
from tests.harness.commands import sda
from tests.harness.journey import Upload
from tests.harness.uploads import checksums, encrypt
from tests.harness.waiting import eventually
from tests.interceptor.test_parking import parked


async def fail(rig, user, *names):
    uploads = [await rig.announced(user, name, poisoned_verify.RAISES) for name in names]
    async with rig.changed("verify", command=POISONED, SDA_MAX_ATTEMPTS="1"):
        for upload in uploads:
            await upload.send("ingest")
            await upload.in_state("failed")
    return uploads


async def test_failed_files_are_resumed_by_a_piped_list_or_by_replaying_their_letter(posix, user):
    piped, replayed = await fail(posix, user, "piped", "replayed")
    listed = (await posix.sda("files", "list", "--state", "failed", "--path", f"{user}/piped", "--json")).out
    as_powershell_saves_it = listed.replace("\n", "\r\n").encode("utf-16")

    [would] = (await posix.sda("files", "retry", "--dry-run", "--json", stdin=as_powershell_saves_it)).json
    assert (would["changed"], would["result"], (await piped.events())[-1]) == (False, "would verify", "failed")
    assert (await posix.sda("files", "retry", "-", stdin=listed.encode())).status == 0
    await piped.completed()

    letters = (await posix.sda("dead-letters", "list", "--queue", "archived", "--json")).json
    ids = {str((await upload.rows())[0]["id"]) for upload in (piped, replayed)}
    [letter] = [each for each in letters if each["file_id"] in ids]
    assert "ArithmeticError" in (await posix.sda("dead-letters", "show", letter["id"])).out
    await posix.sda("dead-letters", "replay", letter["id"])
    await replayed.completed()

    recorded = (await posix.sda("actions", "--limit", "2", "--json")).json
    assert [(each["action"], each["target"]) for each in recorded] == [
        ("replay dead letter", letter["id"]),
        ("retry file", would["id"]),
    ]
    timeline = (await posix.sda("files", "show", piped.key, "--json")).json["timeline"]
    [actor] = [moment["actor"] for moment in timeline if moment["what"] == "retry"]
    assert actor == recorded[1]["actor"]
    assert actor.startswith(f"{getpass.getuser()}@")


async def test_a_rejected_file_is_looked_at_again_once_its_key_is_added(posix, user, tmp_path):
    async with posix.without("ingest", "verify"), posix.further_key(tmp_path) as (public_key, both):
        await posix.start("ingest")
        upload = await Upload(posix, user, "a", encrypt(b"old", public_key), b"old").put()
        await upload.send("ingest")
        await upload.expect("error")
        await posix.supervisor.stop("ingest")
        for daemon in ("ingest", "verify"):
            await posix.start(daemon, **both)
        await posix.sda("files", "retry", "--user", user, "--error", "wrong_key")
        await upload.expect("verified")
    await posix.sda("files", "cancel", upload.key)


async def test_a_filter_cancels_ready_files_only_when_it_names_their_state(workbench, user):
    [ready], [verified] = await workbench.ready(user, "ready"), await workbench.verified(user, "verified")
    cancel = partial(workbench.sda, "files", "cancel")

    assert "would cancel" in (await cancel("--user", user, "--dry-run")).out
    await verified.in_state("verified")
    assert [each["filepath"] for each in (await cancel("--user", user, "--json")).json] == ["verified"]
    await workbench.work()
    assert await verified.leaves_nothing()

    assert "keep the body" in (await cancel("--user", user, "--state", "ready")).out
    await workbench.work()
    await ready.in_state("cancelled")
    assert await ready.has_bodies(1)
    refused = await workbench.sda("files", "retry", ready.key)
    assert (refused.status, "left alone" in refused.out) == (1, True)
    assert (await workbench.sda("files", "retry", "--user", user)).status == 0
    assert (await cancel(ready.key)).status == 0


@pytest.mark.parametrize(
    "arguments", [(), ("--path", ""), ("no/such", "--user", "a"), ("no/such",), ("--error", "odd")]
)
async def test_an_unclear_request_changes_nothing(workbench, arguments):
    before = await workbench.database.fetchval("SELECT count(*) FROM actions")
    assert (await workbench.sda("files", "cancel", *arguments)).status == 2
    assert await workbench.database.fetchval("SELECT count(*) FROM actions") == before


async def test_a_parked_message_is_replayed_through_the_interceptor_or_discarded(posix, user):
    await posix.central.send({"type": "release", "dataset_id": "unheard of \x1b[2J"}, user)
    first = await parked(posix, user)
    await posix.sda("dead-letters", "replay", first["id"])
    query = "SELECT id FROM tasks WHERE correlation_id = $1 AND status = 'dead' AND id <> $2"
    second = await eventually(lambda: posix.database.fetchval(query, user, first["id"]))
    await posix.sda("dead-letters", "discard", second)
    assert (await posix.sda("dead-letters", "show", second, "--json")).json["story"][-1]["what"] == "discarded"


async def test_lists_are_paged(workbench, user):
    for name in "abc":
        await workbench.announced(user, name)
    page = ("files", "list", "--user", user, "--limit", "2")
    assert "--offset 2" in (await workbench.sda(*page)).out
    assert [each["filepath"] for each in (await workbench.sda(*page, "--offset", "2", "--json")).json] == ["a"]


async def test_status_shows_states_queues_workers_and_the_link(posix, user):
    await (await posix.upload(user)).ready()
    status = (await posix.sda("status", "--json")).json
    ready = await posix.database.fetchval("SELECT count(*) FROM files WHERE state = 'ready'")
    assert {each["state"]: each["files"] for each in status["states"]}["ready"] == ready
    assert {each["name"]: each["consumers"] for each in status["queues"]}["archived"] == 1
    assert {"ingest", "verify", "api"} <= {worker["daemon"] for worker in status["workers"]}
    assert status["link"] == {"outbound": True, "inbound": True}
    assert re.search("To Central EGA +up", (await posix.sda("status")).out)


async def test_the_shell_completes_commands_and_states():
    words = {"_SDA_COMPLETE": "complete_bash", "COMP_WORDS": "sda files list --state re", "COMP_CWORD": "4"}
    assert (await sda(env=words)).out.split() == ["ready", "rejected"]


async def test_cancel_spares_a_file_that_became_ready_meanwhile_or_comes_through_a_pipe(workbench, user):
    [upload], listing = await workbench.verified(user, "a"), ("files", "list", "--user", user, "--json")
    chosen, earlier = await selection.matching(workbench.database, Filter(user=user)), await workbench.sda(*listing)
    await upload.send("accession")
    await workbench.work()
    [outcome] = await file_actions.cancel(workbench.database, chosen, "test")
    assert outcome.result == "left alone: it has just become ready"

    for listed in (earlier, await workbench.sda(*listing)):
        assert "left alone: it is ready" in (await workbench.sda("files", "cancel", "-", stdin=listed.out.encode())).out
    await upload.in_state("ready")


async def test_an_accession_id_that_two_files_share_names_neither_for_an_action(posix, user):
    first = await posix.upload(user, "first")
    second = await Upload(posix, user, "second", first.content, first.plaintext).put()
    ids = [str((await upload.ready())["id"]) for upload in (first, second)]

    refused = await posix.sda("files", "cancel", first.accession_id)

    assert refused.status == 2
    assert all(each in refused.err for each in ids)
    assert (await posix.sda("files", "show", first.accession_id, "--json")).json["state"] == "ready"


async def test_a_queued_trigger_does_not_bring_a_cancelled_upload_back(workbench, user):
    uploads = await workbench.verified(user, "verified")
    uploads += [await workbench.announced(user, name) for name in ("without", "with checksum")]
    for upload, fields in zip(uploads, [{"encrypted_checksums": None}, {"encrypted_checksums": None}, {}], strict=True):
        await upload.send("ingest", **fields)
    assert (await workbench.sda("files", "cancel", "--user", user)).out.count("will cancel") == 3

    await workbench.work()

    for upload in uploads:
        assert "triggered again" in await upload.events()
        assert [row["state"] for row in await upload.rows()] == ["cancelled"]
    await uploads[2].send("ingest")
    await workbench.work()
    assert uploads[2].received("verified")


async def test_a_cancel_leaves_the_trigger_of_a_newer_upload_alone_whether_queued_or_dead(workbench, user):
    old = [await workbench.announced(user, name) for name in ("queued", "dead")]
    ids = [(await each.in_state("uploaded"))["id"] for each in old]
    queued, dead = [workbench.new_upload(user, each.filepath) for each in old]
    async with failing(workbench, "ingest", "UPDATE (trigger_id) ON files"):
        await dead.send("ingest")
        await workbench.work()
    [letter] = await dead.tasks("trigger", "dead")
    await queued.send("ingest")

    assert (await workbench.sda("files", "cancel", *ids)).out.count("will cancel") == 2

    for upload in (queued, dead):
        await upload.put()
    assert (await workbench.sda("dead-letters", "replay", letter["id"])).status == 0
    await workbench.work()
    for upload in (queued, dead):
        assert upload.received("verified", decrypted_checksums=checksums(upload.plaintext))


@asynccontextmanager
async def failing(rig, daemon, right):
    """Make a daemon's attempts fail for real, by taking a right away from it."""
    await rig.database.execute(f"REVOKE {right} FROM sda_{daemon}")
    try:
        yield
    finally:
        await migrate(rig.database, {})


async def test_a_discarded_order_never_takes_effect(workbench, user):
    [upload] = await workbench.ready(user, "a")
    async with failing(workbench, "ingest", "UPDATE (cancelled_by) ON files"):
        await upload.send("cancel")
        await workbench.work()
    [letter] = await upload.tasks("cancel", "dead")
    await workbench.sda("dead-letters", "discard", letter["id"])
    await upload.send("ingest")
    await workbench.work()
    await upload.expect("completed", count=2)
    assert len(await upload.rows()) == 1


async def test_retry_uses_the_accession_that_finalize_failed_on(workbench, user):
    [upload] = await workbench.verified(user, "a")
    async with failing(workbench, "finalize", "INSERT ON accessions"):
        await upload.send("accession")
        await workbench.work()
    assert await upload.tasks("accession", "dead")
    await workbench.sda("files", "retry", upload.key)
    await workbench.work()
    await upload.expect("completed")


async def test_a_failed_file_is_read_again_only_from_its_own_upload(posix, user):
    old = await posix.announced(user)
    async with failing(posix, "ingest", "INSERT ON headers"):
        await old.send("ingest")
        old_id = (await old.in_state("failed"))["id"]
    await (await posix.announced(user)).ready()
    [letter] = await old.tasks("archive", "dead")

    assert "a newer upload has taken its path" in (await posix.sda("files", "retry", old_id)).out
    assert f"sda files cancel {old_id}" in (await posix.sda("dead-letters", "replay", letter["id"])).err
    shown = (await posix.sda("files", "show", old_id, "--json")).json
    assert (shown["state"], shown["cause"], old.received("error")) == ("failed", "upload_gone", [])

    await old.put()
    await old.expect("inbox", count=2, encrypted_checksums=checksums(old.content, ["sha256"]))
    assert "will archive" in (await posix.sda("files", "retry", old_id)).out
    await old.completed()


async def test_retry_does_not_drop_a_cancel_that_failed(posix, user):
    [upload] = await fail(posix, user, "withdrawn")
    async with failing(posix, "ingest", "UPDATE (cancelled_by) ON files"):
        await upload.send("cancel")
        await eventually(lambda: upload.tasks("cancel", "dead"))
    await posix.sda("files", "retry", upload.key)
    await upload.in_state("cancelled")
