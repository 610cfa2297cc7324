import asyncio
import os
from dataclasses import replace
from types import SimpleNamespace

import asyncpg
import pytest

from inbox.announcer import Announcer
from sda_common.files.digests import UploadDigests
from sda_common.preservation.storages import accept_database
from sda_common.reports import datasets
from sda_common.storage.layout import InboxLayout
from tests.harness.journey import Upload, read
from tests.harness.waiting import eventually
from tests.inbox.test_watching import caught_up


async def ready(rig, user, *names):
    uploads = [await rig.upload(user, name) for name in names]
    for upload in uploads:
        await upload.expect("inbox")
    await asyncio.gather(*(upload.ready() for upload in uploads))
    return uploads


async def settled(rig, correlation_id):
    query = "SELECT bool_and(status = 'done') FROM tasks WHERE correlation_id = $1 AND journal_id > 0"
    await eventually(lambda: rig.database.fetchval(query, correlation_id))


async def state_of(rig, dataset):
    found = await datasets.report(rig.database, dataset, None, 0)
    return found.status, sorted(file.filepath for file in found.files)


async def test_a_mapped_files_upload_is_removed_and_only_an_uploaders_removal_is_announced(either, user, dataset):
    mapped, unmapped = await ready(either, user, "mapped", "unmapped")

    await either.central.order("mapping", dataset, [mapped])
    await mapped.until_event("inbox copy removed")

    assert [entry.key for entry in either.inbox.scan().entries if user in entry.key] == [unmapped.key]
    either.inbox.delete(unmapped.key)
    await unmapped.expect("inbox", operation="remove")
    assert [message["operation"] for message in mapped.received("inbox")] == ["upload"]
    await mapped.put()
    await mapped.expect("inbox", operation="upload", count=2)


async def test_only_the_upload_that_was_archived_is_removed(posix, user, dataset):
    touched, replaced, gone = uploads = await ready(posix, user, "touched", "replaced", "gone")
    async with posix.without("inbox"):
        os.utime(posix.node.path / "inbox" / touched.key)
        newer = await posix.upload(user, "replaced")
        posix.inbox.delete(gone.key)

        await posix.central.order("mapping", dataset, uploads)

        for upload, fate in ((touched, "removed"), (replaced, "kept"), (gone, "gone")):
            await upload.until_event(f"inbox copy {fate}")
    assert read(posix.inbox, newer.key) == newer.content
    await gone.expect("inbox", operation="remove")


async def test_an_upload_that_is_mapped_before_it_is_announced_is_never_announced(posix, user, dataset):
    announcer = Announcer(posix.database, lambda _: None, posix.inbox, InboxLayout())
    async with posix.without("inbox"):
        await (upload := await posix.upload(user)).ready()
        hashed = posix.inbox.stat(upload.key)
        await posix.central.order("mapping", dataset, [upload])
        await upload.until_event("inbox copy removed")
        # A watcher that was just then announcing it had still seen it there.
        late = replace(announcer, inbox=SimpleNamespace(stat=lambda _: hashed))
        await late.upload(
            hashed, announcer.name_of(upload.key), UploadDigests((await upload.rows())[0]["encrypted_sha256"])
        )
    await caught_up(posix)
    assert upload.received("inbox") == []


async def test_the_last_order_wins_however_they_arrive(workbench, user, dataset):
    a, b, c = await workbench.ready(user, *"abc")
    orders = [("release", None), ("mapping", [a, b]), ("deprecate", None), ("mapping", [b, c, c])]
    sent = [await workbench.central.order(kind, dataset, uploads) for kind, uploads in orders]
    await workbench.work()
    for correlation_id in sent:
        await settled(workbench, correlation_id)
    assert await state_of(workbench, dataset) == ("deprecated", ["b", "c"])

    for correlation_id in sent[:2]:  # the older two are done once more, as after their worker's death
        await workbench.database.execute("UPDATE tasks SET status = 'open' WHERE correlation_id = $1", correlation_id)
        await workbench.work()
        await settled(workbench, correlation_id)
    assert await state_of(workbench, dataset) == ("deprecated", ["b", "c"])


async def test_an_early_mapping_waits_and_shows_as_stuck(posix, user, dataset):
    [first], late = await ready(posix, user, "first"), await posix.upload(user, "late")
    assert (await posix.sda("central", "map", dataset, first.key, late.accession_id)).status == 0
    await settled(posix, await posix.central.order("release", dataset))

    async def stuck():
        return [each for each in (await posix.sda("stuck", "--json")).json if each["dataset_id"] == dataset]

    [waiting] = await eventually(stuck)
    assert (waiting["cause"], waiting["detail"]) == (
        "mapping_waits",
        f"1 of its 2 files are not ready: {late.accession_id}",
    )
    shown = (await posix.sda("datasets", "show", dataset.lower(), "--json")).json
    assert (shown["status"], shown["files"], shown["waiting"]) == ("released", [], waiting["detail"])
    assert read(posix.inbox, first.key) == first.content

    await late.ready()
    await late.until_event("mapped")
    assert await state_of(posix, dataset) == ("released", ["first", "late"])
    assert dataset in (await posix.sda("datasets", "list")).out


async def test_a_corrected_mapping_ends_the_wait(workbench, user, dataset):
    [file] = await workbench.ready(user, "a")
    wrong = await workbench.central.order("mapping", dataset, [file, workbench.new_upload(user, "never")])
    await workbench.work()
    await workbench.central.order("mapping", dataset, [file])
    await workbench.work()
    await settled(workbench, wrong)
    assert await state_of(workbench, dataset) == ("registered", ["a"])


async def test_a_file_cannot_be_cancelled_while_it_is_in_a_dataset(workbench, user, dataset):
    [file] = await workbench.ready(user, "a")
    await workbench.central.order("mapping", dataset, [file])
    await workbench.work()

    await workbench.order("cancel", file)
    await file.until_event("cancel refused")
    refused = await workbench.sda("files", "cancel", file.key, "--json")
    assert (refused.status, refused.json[0]["result"]) == (1, f"left alone: it is in the dataset {dataset}")
    with pytest.raises(asyncpg.CheckViolationError):
        await workbench.database.execute("UPDATE files SET state = 'cancelled' WHERE inbox_path = $1", file.key)

    await workbench.central.order("mapping", dataset, [])
    await workbench.work()
    await file.until_event("unmapped")
    await workbench.order("cancel", file)
    await file.in_state("cancelled")


async def test_uploads_with_the_same_content_are_mapped_together(posix, user, dataset):
    [first] = await ready(posix, user, "first")
    twin = await Upload(posix, user, "twin", first.content, first.plaintext).put()
    await twin.ready()
    await posix.central.order("mapping", dataset, [first])
    await twin.until_event("inbox copy removed")
    assert await state_of(posix, dataset) == ("registered", ["first", "twin"])


async def test_an_upload_goes_too_if_its_file_gets_an_id_that_is_mapped_already(workbench, user, dataset):
    await workbench.add_storage("catalog")
    [first] = await workbench.ready(user, "first")
    await workbench.released(dataset, [first])
    twin = await workbench.announce(await replace(first, filepath="twin").put())
    await workbench.order("ingest", twin)
    await workbench.order("accession", twin)

    await workbench.chores("write the catalog")
    await workbench.work("mapper")

    assert workbench.inbox.scan().entries == []


async def test_an_older_database_applies_no_order_that_would_outrank_those_in_the_catalog(workbench, user, dataset):
    uploads = await workbench.ready(user, "a")
    workbench.archive.write_mark("stamp", "2100-01-01T00:00:00+00:00")

    await workbench.released(dataset, uploads)

    assert await datasets.list_datasets(workbench.database, None, 0) == []
    await workbench.database.transact(accept_database)
    await workbench.work("mapper")
    assert await state_of(workbench, dataset) == ("released", ["a"])
