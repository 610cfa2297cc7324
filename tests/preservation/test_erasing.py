"""A file that has had an accession ID outlives every cancel. Only an operator erases it."""

import asyncio
import base64
import io
from dataclasses import replace

import pytest

from janitor.catalog_erasures import CatalogEraser
from sda.archive import catalog_reader
from sda_common.crypt4gh.header import Header
from sda_common.errors import Outage
from sda_common.preservation import catalog, receipts
from tests.harness.exports import exported_plaintext
from tests.harness.folders import unmounted
from tests.harness.journey import read
from tests.mapper.test_datasets import ready, state_of


async def has_header(upload):
    query = "SELECT true FROM headers JOIN files ON id = file_id WHERE inbox_path = $1"
    return bool(await upload.rig.database.fetchval(query, upload.key))


async def test_a_cancelled_file_keeps_its_body_and_a_later_mapping_brings_it_back(either, user, dataset):
    [upload] = await ready(either, user, "a")
    await upload.send("cancel")
    await upload.in_state("cancelled")
    assert await upload.tasks("discard") == []

    await either.central.order("mapping", dataset, [upload])

    await upload.until_event("inbox copy removed")
    assert await state_of(either, dataset) == ("registered", ["a"])
    assert await exported_plaintext(either, upload.accession_id) == upload.plaintext


async def test_erasing_shows_asks_removes_every_copy_and_the_header_and_is_recorded(either, user):
    erased, spared = await ready(either, user, "erased", "spared")
    command = ("files", "erase", erased.accession_id, "--reason", "consent withdrawn")

    for answer in (b"no\n", b""):
        declined = await either.sda(*command, stdin=answer)
        assert declined.status == 2
    assert all([await erased.body_key(name) in declined.out for name in ("archive", "backup")])
    await erased.in_state("ready")

    assert (await either.sda(*command, stdin=b"yes\n")).status == 0

    assert (await erased.bodies(), await erased.bodies("backup"), await has_header(erased)) == (set(), set(), False)
    assert await exported_plaintext(either, spared.key) == spared.plaintext
    shown = (await either.sda("files", "show", erased.key, "--json")).json
    assert (shown["state"], bool(shown["erased_at"]), shown["copies"]) == ("cancelled", True, [])
    [action] = [each for each in (await either.sda("actions", "--json")).json if shown["id"] in each["target"]]
    assert (action["action"], action["target"]) == ("erase file", f"{shown['id']}: consent withdrawn")


async def test_an_erasure_leaves_no_upload_no_object_version_and_no_header_in_a_catalog(either, user, dataset):
    mapped, unmapped, spared = await ready(either, user, "mapped", "unmapped", "spared")
    await either.central.order("mapping", dataset, [mapped, spared])
    await mapped.until_event("inbox copy removed")
    await unmapped.put()  # in a bucket, a second version

    result = await either.sda("files", "erase", mapped.key, unmapped.key, "--reason", "test", "--yes", "--json")

    assert (result.status, [receipt["pending"] for receipt in result.json]) == (0, [[], []])
    assert not either.inbox.exists(unmapped.key)
    assert either.inbox.delete_older_versions(unmapped.key) == 0
    await unmapped.expect("inbox", operation="remove")
    stored = b"".join(
        read(either.storage("catalog"), name) for name in catalog.names_in(either.storage("catalog"))[-1:]
    )
    assert [header_in_a_catalog(each) in stored for each in (mapped, unmapped, spared)] == [False, False, True]
    assert await state_of(either, dataset) == ("registered", ["spared"])


def header_in_a_catalog(upload):
    return base64.b64encode(Header.parse(upload.content).raw)


async def erase(bench, upload):
    return (await bench.sda("files", "erase", upload.key, "--reason", "test", "--yes", "--wait=0", "--json")).json[0]


async def test_every_stored_catalog_loses_the_header_and_keeps_the_other_files(workbench, user, dataset):
    await workbench.add_storage("catalog")
    erased, spared = await workbench.ready(user, "erased", "spared")
    for _ in range(2):
        await catalog.store(workbench.storages)

    await erase(workbench, erased)
    await workbench.chores("erase from the catalogs")

    paths = sorted((workbench.folder / "catalog").glob("catalog-*"))
    for path in paths:
        assert header_in_a_catalog(erased) not in path.read_bytes()
        assert [line.filepath for line in catalog_reader.read(path) if line.type == "file"] == ["spared"]
    [receipt] = (await workbench.sda("files", "receipt", erased.accession_id, "--json")).json
    assert [line["key"] for line in receipt["removed"] if line["place"] == "catalog"] == [path.name for path in paths]
    assert await exported_plaintext(workbench, spared.key) == spared.plaintext


async def test_an_erased_file_comes_back_by_no_mapping_and_no_catalog(workbench, user, dataset, tmp_path):
    erased, spared = await workbench.ready(user, "erased", "spared")
    await workbench.released(dataset, [erased, spared])
    await workbench.sda("catalog", "backup", "-o", tmp_path / "before")
    await erase(workbench, erased)
    await workbench.sda("catalog", "backup", "-o", tmp_path / "after")

    assert (await workbench.sda("catalog", "restore", tmp_path / "before")).status == 0
    await workbench.released(dataset, [erased, spared])

    assert ((await erased.rows())[0]["state"], await has_header(erased)) == ("cancelled", False)
    assert await state_of(workbench, dataset) == ("released", ["spared"])
    assert await workbench.database.fetch("SELECT FROM tasks WHERE kind = 'mapping' AND status <> 'done'") == []

    for order in (("before", "after"), ("after", "before")):
        empty = {"SDA_DATABASE_URL": await workbench.other_database()}
        for name in order:
            assert (await workbench.sda("catalog", "restore", tmp_path / name, **empty)).status == 0
        shown = (await workbench.sda("datasets", "show", dataset, "--json", **empty)).json
        assert [file["filepath"] for file in shown["files"]] == ["spared"]
        assert (await workbench.sda("files", "receipt", erased.accession_id, "--json", **empty)).json[0][
            "reason"
        ] == "test"


async def test_a_copy_in_a_storage_that_is_away_is_pending_and_goes_when_that_is_back(workbench, user):
    await workbench.add_storage("backup")
    [upload] = await workbench.ready(user, "a")

    async def outcomes():
        [receipt] = await receipts.of(workbench.database, [(await upload.rows())[0]["id"]])
        return {(line.what, line.place): outcome for outcome, line in receipt.lines()}

    await erase(workbench, upload)
    await workbench.workers("janitor")
    with unmounted(workbench.folder / "backup"):
        await workbench.work()
        with pytest.raises(Outage):
            await workbench.chores("delete unwanted copies from the backup")
        assert await outcomes() == {
            ("header", "database"): "removed",
            ("body", "archive"): "removed",
            ("upload", "inbox"): "removed",
            ("body", "backup"): "pending",
            ("header", "backups of the database"): "beyond reach",
        }
        assert (await workbench.sda("files", "receipt", upload.key)).status == 1

    await workbench.chores("delete unwanted copies from the backup")
    assert ((await outcomes())["body", "backup"], await upload.bodies("backup")) == ("removed", set())


async def test_an_erasure_spares_another_upload_at_the_path_and_names_earlier_exports(workbench, user):
    [upload] = await workbench.ready(user, "a")
    await exported_plaintext(workbench, upload.key)
    newer = await workbench.upload(user, "a")

    receipt = await erase(workbench, upload)
    await workbench.work()

    assert read(workbench.inbox, newer.key) == newer.content
    assert "an export" in [line["place"] for line in receipt["beyond_reach"]]


async def test_the_receipt_names_another_file_with_the_same_content(workbench, user):
    [upload] = await workbench.ready(user, "a")
    twin = await workbench.announce(await replace(upload, user="bob", filepath="b").put())
    await twin.send("ingest")
    await workbench.work()

    lines = (await erase(workbench, upload))["beyond_reach"]

    assert [line["key"] for line in lines if line["place"] == "another file"] == [str((await twin.rows())[0]["id"])]


@pytest.mark.parametrize("twins_path", ["a", "b"])
async def test_an_upload_that_another_file_needs_stays_until_that_is_erased_too(workbench, user, twins_path):
    [upload] = await workbench.ready(user, "a")
    [first] = [str(row["id"]) for row in await upload.rows()]
    await workbench.order("cancel", upload)
    twin = await workbench.announce(await replace(upload, filepath=twins_path).put())
    await workbench.order("ingest", twin)
    [second] = {str(row["id"]) for row in await twin.rows()} - {first}

    async def erase_and_get_first_receipt(file_id):
        await workbench.sda("files", "erase", file_id, "--reason", "test", "--yes", "--wait=0")
        await workbench.work()
        await workbench.chores("delete unwanted copies from the archive")
        return (await workbench.sda("files", "receipt", first, "--json")).json[0]

    [pending] = (await erase_and_get_first_receipt(first))["pending"]
    assert pending["detail"] == f"another file, which has not been erased, needs the upload {twin.key}"
    assert read(workbench.inbox, twin.key) == upload.content
    assert workbench.inbox.exists(upload.key) == (twins_path == "a")

    assert (await erase_and_get_first_receipt(second))["pending"] == []
    assert not workbench.inbox.exists(twin.key)


async def test_an_older_file_with_other_content_does_not_keep_an_upload_that_was_never_announced(workbench, user):
    await workbench.ready(user, "a")
    await workbench.database.execute("DELETE FROM inbox_entries")  # as behind another project's inbox server
    await workbench.order("ingest", newer := await workbench.upload(user, "a"))

    await erase(workbench, newer)
    await workbench.work()

    assert not workbench.inbox.exists(newer.key)


async def test_the_dead_letter_of_an_erased_upload_cannot_be_discarded(workbench, user):
    [upload] = await workbench.ready(user, "a")
    await erase(workbench, upload)
    give_up = """
        UPDATE tasks SET status = 'dead', ended_at = now(), error_code = 'attempts_exhausted', reason = 'no permission'
        WHERE kind = 'clear' RETURNING id
    """
    letter = await workbench.database.fetchval(give_up)

    assert "Replay it instead" in (await workbench.sda("dead-letters", "discard", letter)).err

    [receipt] = (await workbench.sda("files", "receipt", upload.key, "--json")).json
    assert "upload" in [line["what"] for line in receipt["pending"]]


async def test_a_catalog_that_was_being_written_during_an_erasure_is_waited_for(workbench, user):
    await workbench.add_storage("catalog")
    [upload] = await workbench.ready(user, "a")
    async with (writing := asyncio.Lock()):
        summary = await catalog.write(workbench.database, spool := io.BytesIO())
        await erase(workbench, upload)
        erasing = asyncio.create_task(CatalogEraser(workbench.storages, writing).erase())
        await asyncio.wait([erasing], timeout=0.2)
        await catalog.put(workbench.storage("catalog"), name := catalog.name_of(summary.taken_at), spool)

    assert await erasing == 1
    assert header_in_a_catalog(upload) not in read(workbench.storage("catalog"), name)


async def test_nothing_is_erased_without_a_reason_or_if_any_name_is_unknown(workbench, user):
    [upload] = await workbench.ready(user, "a")
    for arguments in ((upload.key, "--reason", " "), (upload.key, f"{user}/other", "--reason", "test")):
        assert (await workbench.sda("files", "erase", *arguments, "--yes")).status == 2
    assert await has_header(upload)
