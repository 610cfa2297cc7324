"""An older database is restored, and a storage is lost. These tests share a node, and each leaves it sound."""

import shlex
import shutil
from functools import partial

import pytest

from sda_common.pipeline import DAEMONS
from tests.conftest import IMPATIENT
from tests.harness import dumps
from tests.harness.exports import exported_plaintext
from tests.harness.manual import commands_of
from tests.harness.rig import rigged
from tests.harness.waiting import eventually
from tests.inbox.test_watching import caught_up
from tests.mapper.test_datasets import ready, settled, state_of
from tests.operations.test_doctor import faults
from tests.operations.test_stuck import named

pytestmark = pytest.mark.slow

LEFT_OUT = ["api", "notify", "collector"]
RUNNING = [name for name in DAEMONS if name not in LEFT_OUT]


@pytest.fixture(scope="module", params=["posix", "s3"])
async def rig(request, tmp_path_factory):
    storage = dict.fromkeys(["inbox", "archive", "backup", "catalog"], request.param)
    async with rigged(
        tmp_path_factory.mktemp("recovery"), storage=storage, settings=IMPATIENT, without=LEFT_OUT
    ) as rig:
        yield rig


async def follow_the_runbook(rig, heading):
    """Run the commands of a section, and return their results."""
    lines = commands_of("runbook.md")[heading].splitlines()
    return [await rig.sda(*shlex.split(line, comments=True)[1:], stdin=b"yes\n") for line in lines]


async def restore(rig, dump):
    async with rig.without(*RUNNING):
        await dumps.restore(rig, dump)
        assert "older than the archive" in (await rig.sda("stuck")).out


async def test_an_older_database_loses_no_body_and_a_newer_catalog_makes_it_whole(rig, user, dataset, tmp_path):
    uploads = {name: await rig.announced(user, name) for name in ("uploaded", "submitted", "verified")}
    await uploads["verified"].verified()
    await rig.sda("catalog", "backup", "-o", tmp_path / "too old")

    async def dump_while_submitted(sql):
        await sql.execute("SELECT pg_advisory_xact_lock(2, 0)")  # ingest waits for it after it has written the body
        await uploads["submitted"].send("ingest")
        await eventually(partial(uploads["submitted"].has_bodies, 1))
        await dumps.dump(rig, tmp_path / "dump")

    await rig.database.transact(dump_while_submitted)
    uploads |= {name: await rig.announced(user, name) for name in ("unknown", "unknown, with no checksum")}
    for name, upload in uploads.items():
        await (upload.completed() if name in ("submitted", "verified") else upload.ready())
    await rig.central.order("mapping", dataset, [uploads["verified"]])  # the last catalog has this one as cleared
    await uploads["verified"].until_event("inbox copy removed")
    await rig.central.order("mapping", dataset, uploads.values())
    await settled(rig, await rig.central.order("release", dataset))
    for upload in uploads.values():
        await upload.until_event("inbox copy removed")
    await eventually(
        lambda: rig.database.fetchval("SELECT max(taken_at) > max(status_since) FROM stored_catalogs, datasets")
    )
    bodies = await rig.bodies()

    await restore(rig, tmp_path / "dump")

    await rig.sda("files", "retry", uploads["submitted"].key)  # the janitor would, a minute later
    await uploads["verified"].send("cancel")
    await uploads["unknown"].send("ingest")
    await uploads["unknown, with no checksum"].send("ingest", encrypted_checksums=None)
    for name in uploads.keys() - {"uploaded"}:
        await named(uploads[name], "database_older")
    await caught_up(rig)
    assert "older than the archive" in (await faults(rig))["database age"]
    audit = await rig.sda("audit")
    assert ("Keep it" in audit.out, "remove" in audit.out) == (True, False)
    for command in (["catalog", "backup"], ["catalog", "backup", "-o", tmp_path / "too old"]):
        assert (await rig.sda(*command)).status == 2
    wrong_one = await rig.sda("catalog", "restore", tmp_path / "too old")
    assert (wrong_one.status, "There is a newer catalog" in wrong_one.out) == (1, True)
    unseen = await rig.sda("catalog", "restore", tmp_path / "too old", SDA_CATALOG_LOCATION=str(tmp_path))
    assert (unseen.status, "cannot be told" in unseen.out) == (1, True)
    assert "database age" in await faults(rig)

    results = await follow_the_runbook(rig, "The database is older than the archive")

    assert [result.status for result in results] == [0] * len(results), results
    assert await state_of(rig, dataset) == ("released", sorted(uploads))
    for name in ("unknown", "unknown, with no checksum"):
        await uploads[name].expect("completed", count=2)
    await caught_up(rig)
    assert await rig.bodies() == bodies
    for upload in uploads.values():
        assert await exported_plaintext(rig, upload.accession_id) == upload.plaintext
        assert upload.received("error") + upload.received("inbox", operation="remove") == []
    assert (await rig.sda("catalog", "restore", "--json")).json["taken"] == 0


async def test_without_a_newer_catalog_the_database_is_accepted_and_keeps_what_it_is_unsure_of(rig, user, tmp_path):
    upload = await rig.announced(user)
    await upload.verified()
    await dumps.dump(rig, tmp_path / "dump")
    stamp = rig.archive.read_mark("stamp")
    await upload.completed()
    for _ in range(2):  # the first new stamp may have been saved before the dump
        await caught_up(rig)
        stamp = await eventually(lambda: (now := rig.archive.read_mark("stamp")) != stamp and now)  # noqa: B023

    await restore(rig, tmp_path / "dump")
    assert (await rig.sda("db", "accept")).status == 2
    assert (await rig.sda("db", "accept", "--yes")).status == 0

    assert "database age" not in await faults(rig)
    await upload.send("cancel")
    await upload.in_state("cancelled")
    assert await upload.tasks("discard", "open") == []
    assert await exported_plaintext(rig, upload.key) == upload.plaintext

    assert await upload.bodies("backup")  # the restored database does not know of this one
    assert (await rig.sda("files", "erase", upload.key, "--reason", "test", "--yes")).status == 0
    assert await upload.bodies() | await upload.bodies("backup") == set()


async def test_a_lost_archive_is_replaced_only_on_purpose_and_is_filled_from_the_backup(rig, user):
    [upload] = await ready(rig, user, "a")
    if rig.archive.location.startswith("s3://"):
        for key in [*await rig.bodies(), ".sda/stamp", ".sda/identity"]:
            rig.archive.delete(key)
    else:
        shutil.rmtree(rig.node.path / "archive")
        (rig.node.path / "archive").mkdir()
    await rig.until_waiting_for("archive", "ingest", "janitor")
    refused = await rig.sda("storage", "prepare")
    assert (refused.status, "sda storage replace archive" in refused.err) == (2, True)
    assert (await rig.sda("storage", "replace", "archive", stdin=b"no\n")).status == 2

    results = await follow_the_runbook(rig, "A storage is lost")

    assert [result.status for result in results] == [0] * len(results), results
    await rig.storages.open("archive")
    assert await upload.body() == upload.content[124:]
    await (await rig.upload(user, "b")).ready()
