"""The ways in which a node could destroy the only copy of a body. test_recovery.py has that of a restored database."""

import json
import signal
import sys
from contextlib import closing
from functools import partial
from uuid import uuid4

import psutil
import pytest

from sda_common.concurrency import in_thread
from sda_common.storage import load_storage
from tests.harness import freezing_ingest
from tests.harness.exports import exported_plaintext
from tests.harness.journey import read, stream
from tests.harness.waiting import eventually
from tests.mapper.test_datasets import ready
from tests.operations.test_stuck import named
from tests.preservation.test_fixity import HARMS, overwrite


def is_in_the_inbox(upload):
    return upload.rig.inbox.exists(upload.key)


async def test_a_bad_body_is_repaired_from_its_upload_before_that_is_removed(either, user, dataset):
    uploads = await ready(either, user, *HARMS)
    for upload in uploads:
        await overwrite(upload, "archive", HARMS[upload.filepath](await upload.body()))
        await overwrite(upload, "backup", None)

    await either.central.order("mapping", dataset, uploads)

    for upload in uploads:
        await upload.until_event("inbox copy removed")
        assert not is_in_the_inbox(upload)
        assert await exported_plaintext(either, upload.key) == upload.plaintext
        events = await upload.events()
        assert events.index("copy repaired") < events.index("inbox copy removed")
        await eventually(partial(upload.has_bodies, 1))
        assert (await either.sda("fixity", "check", upload.key)).status == 0


async def test_an_upload_stays_while_the_archive_is_unmounted(posix, user, dataset):
    [upload] = await ready(posix, user, "a")
    with posix.unmounted("archive"):
        await posix.central.order("mapping", dataset, [upload])
        await named(upload, "outage")
        assert is_in_the_inbox(upload)
    await upload.until_event("inbox copy removed")
    assert "copy missing" not in await upload.events()
    await posix.until_ready()


async def test_an_upload_stays_until_a_catalog_holds_its_header_and_mappings_share_one(either, user):
    uploads, catalogs = await ready(either, user, *"abc"), either.storage("catalog")
    async with either.changed("janitor", **{name: "" for name in either.node.env if name.startswith("SDA_CATALOG_")}):
        before = {entry.key for entry in catalogs.scan().entries}
        for upload in uploads:
            await either.central.order("mapping", f"EGAD{uuid4().int % 10**11:011}", [upload])
            await upload.until_event("mapped")
        doctor = await either.sda("doctor", "--json", SDA_CATALOG_LOCATION="")
        [finding] = [each for each in doctor.json if each["check"] == "mapped uploads" and each["result"] == "fault"]
        assert "no place for catalogs" in finding["detail"]
        assert all(map(is_in_the_inbox, uploads))

    for upload in uploads:
        await upload.until_event("inbox copy removed")
    [name] = {entry.key for entry in catalogs.scan().entries} - before
    held = {line.get("accession_id") for line in map(json.loads, read(catalogs, name).splitlines()) if "header" in line}
    assert {upload.accession_id for upload in uploads} <= held


async def test_an_upload_stays_while_it_is_the_source_of_another_file(posix, user, dataset):
    [upload] = await ready(posix, user, "a")
    await upload.send("cancel")
    await upload.in_state("cancelled")
    async with posix.without("verify"):
        await upload.send("ingest")
        await upload.in_state("archived")
        await posix.central.order("mapping", dataset, [upload])
        await upload.until_event("inbox copy kept")
        assert is_in_the_inbox(upload)
    await upload.expect("verified", count=2)
    await upload.send("accession")
    await upload.in_state("ready")

    await posix.database.execute("UPDATE tasks SET due_at = now() WHERE kind = 'clear' AND due_at > now()")
    await upload.until_event("inbox copy removed")


def elsewhere(rig, tmp_path):
    """The settings of an archive that is not the node's: another folder, or another prefix in its bucket."""
    is_s3 = rig.node.env["SDA_ARCHIVE_LOCATION"].startswith("s3://")
    return {"SDA_ARCHIVE_LOCATION": f"s3://archive/.sda/{uuid4().hex}" if is_s3 else str(tmp_path)}


@pytest.mark.parametrize("identity", [None, str(uuid4())], ids=["a stray file", "another node's"])
async def test_a_wrong_storage_is_never_marked_written_to_or_believed(either, user, tmp_path, identity):
    [kept], new = await ready(either, user, "kept"), await either.upload(user, "new")
    wrong = elsewhere(either, tmp_path)
    with closing(load_storage("archive", either.node.env | wrong)) as storage:
        await in_thread(storage.write, "stray", 1, stream(b"x"))
        if identity:
            await in_thread(storage.write_mark, "identity", identity)

        prepared = await either.sda("storage", "prepare", **wrong)
        assert (prepared.status, "identity" in prepared.err) == (2, True)
        async with either.without("ingest", "janitor"):
            for daemon in ("ingest", "janitor"):
                await either.supervisor.start(daemon, either.node.daemon(daemon, **wrong))
            await new.send("ingest")
            await either.database.execute("UPDATE files SET checked_at = 'epoch' WHERE inbox_path = $1", kept.key)
            assert "identity" in (await named(new, "outage"))["detail"]
            await either.until_waiting_for("archive", "ingest", "janitor")
            labels = {"chore": "check fixity", "outcome": "failed"}
            await eventually(lambda: either.metric("janitor", "sda_janitor_rounds_total", **labels))

        assert [entry.key for entry in storage.scan().entries] == ["stray"]
        assert (storage.read_mark("identity"), storage.read_mark("stamp")) == (identity, None)
    await new.completed()
    assert "copy missing" not in await kept.events()


async def test_a_bare_mount_point_is_not_marked_as_the_inbox_of_another_projects_server(posix, user, tmp_path):
    await ready(posix, user, "a")
    async with posix.without("inbox"):
        saved = await posix.database.fetch("DELETE FROM inbox_entries RETURNING *")
        await posix.database.execute("UPDATE storages SET marked_at = NULL WHERE name = 'inbox'")
        refused = await posix.sda("storage", "prepare", SDA_INBOX_LOCATION=str(tmp_path))
        await posix.database.run(lambda sql: sql.copy_records_to_table("inbox_entries", records=saved))
    assert (refused.status, "has none of them" in refused.err, list(tmp_path.iterdir())) == (2, True, [])
    assert (await posix.sda("storage", "prepare")).status == 0


async def test_a_storage_that_another_node_has_marked_cannot_replace_ours(posix, tmp_path):
    (tmp_path / ".sda").mkdir()
    (tmp_path / ".sda/identity").write_text(theirs := str(uuid4()))
    result = await posix.sda("storage", "replace", "archive", "--yes", SDA_ARCHIVE_LOCATION=str(tmp_path))
    assert (result.status, (tmp_path / ".sda/identity").read_text()) == (2, theirs)


@pytest.mark.slow
async def test_a_worker_that_froze_while_discarding_does_not_delete_the_newer_body(either, user):
    upload = either.new_upload(user, "late.part")
    freezing = [sys.executable, "-m", freezing_ingest.__name__]
    async with either.without("janitor"), either.changed("ingest", command=freezing):
        frozen, log = (
            psutil.Process(int((either.node.path / "pids/ingest").read_text())),
            either.supervisor.log_of("ingest"),
        )
        await upload.send("ingest")
        await eventually(lambda: frozen.status() == psutil.STATUS_STOPPED)
        async with either.replica("ingest-2"):
            await upload.put()
            assert (await either.sda("files", "retry", upload.key)).status == 0
            await upload.completed()

        either.supervisor.send("ingest", signal.SIGCONT)
        await eventually(lambda: freezing_ingest.AWAKE in log.read_text())

    assert await upload.body() == upload.content[124:]
