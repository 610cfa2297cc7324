"""Several archives and backups, and moving the copies of one to another."""

import asyncio

import pytest

from sda.archive.storage_move import Move
from sda.doctor import judged
from sda.session import Session
from sda_common.errors import SdaError
from sda_common.reports.storages import list_storages
from sda_common.settings import unknown_settings
from sda_common.storage.names import names_in
from tests.harness.exports import exported_plaintext
from tests.harness.folders import contents_of, unmounted
from tests.harness.uploads import flip

BODY = 1028


async def places(bench, *uploads):
    """For each upload, the storages that really hold a body of it."""
    names = names_in(bench.env, "archive", "backup")
    return [[name for name in names if await upload.bodies(name)] for upload in uploads]


async def moved(bench, source="archive", target="archive-2"):
    """Run a move to its end, with the janitor at work beside it."""
    move = Move(bench.database, source, target)
    await move.begin("test")
    waiting = asyncio.create_task(move.wait(lambda *_: None, lambda _: None))
    while not (await asyncio.wait([waiting], timeout=0.05))[0]:
        await bench.work("janitor")
    return waiting.result()


def test_numbered_storages_are_in_the_order_of_their_numbers_and_their_settings_are_known():
    environment = {f"SDA_{name}_LOCATION": "/x" for name in ("BACKUP_2", "ARCHIVE_10", "ARCHIVE_2", "ARCHIVE")}
    assert names_in(environment) == ["archive", "archive-2", "archive-10", "backup-2"]
    wrong = {"SDA_ARCHIVE_2_READONLY": "true", "SDA_ARCHIVE_1_LOCATION": "/y", "SDA_INBOX_2_LOCATION": "/z"}
    advice = unknown_settings(environment | wrong)
    assert advice.keys() == wrong.keys()
    assert advice["SDA_ARCHIVE_2_READONLY"] == "Did you mean SDA_ARCHIVE_2_READ_ONLY?"


async def test_a_body_goes_to_the_first_storage_with_room_and_only_one_that_fits_nowhere_waits(workbench, user):
    await workbench.add_storage("archive", max_gb=3500e-9)
    await workbench.add_storage("archive-2", max_gb=8000e-9)
    await workbench.add_storage("backup", max_gb=100e-9)
    await workbench.add_storage("backup-2")

    [huge] = await workbench.ready(user, "huge", size=9000)
    [large] = await workbench.ready(user, "large", size=5000)
    small = await workbench.ready(user, "a", "b", "c", "d")

    assert await places(workbench, huge, large) == [[], ["archive-2", "backup-2"]]
    assert sorted(await places(workbench, *small)) == [["archive", "backup-2"]] * 3 + [["archive-2", "backup-2"]]
    assert "the archive-2 is full" in (await huge.postponed("archive"))["reason"]
    assert await huge.used_no_attempt()
    listed = {each["name"]: each for each in (await workbench.sda("storage", "list", "--json")).json}
    assert [listed["archive"][field] for field in ("role", "copies", "bytes", "room")] == ["archive", 3, 3 * BODY, 416]

    await workbench.add_storage("archive-3")
    await workbench.work()
    assert await places(workbench, huge) == [["archive-3", "backup-2"]]


async def test_a_storage_that_is_away_holds_up_only_the_files_that_are_in_it(workbench, user):
    await workbench.add_storage("archive-2")
    early = await workbench.announced(user, "early")
    await early.send("ingest")
    await workbench.work("ingest")

    with unmounted(workbench.folder / "archive"):
        await workbench.check_dependencies()
        [late] = await workbench.ready(user, "late")
        assert (await late.rows())[0]["state"] == "ready"
        assert "archive" in (await early.postponed("verify"))["reason"]
        assert list((workbench.folder / "archive").iterdir()) == []

    await workbench.check_dependencies()
    await workbench.work()
    assert (await early.rows())[0]["state"] == "verified"
    assert await places(workbench, early, late) == [["archive"], ["archive-2"]]


async def test_a_read_only_storage_is_read_and_never_touched(workbench, user, dataset):
    kept, erased = await workbench.ready(user, "kept", "erased")
    await workbench.add_storage("archive-2")
    await workbench.add_storage("archive", read_only=True)
    before = contents_of(workbench.folder / "archive")

    [new] = await workbench.ready(user, "new")
    await workbench.released(dataset, [kept, new])
    receipt = (await workbench.sda("files", "erase", erased.key, "--reason=x", "--yes", "--wait=0", "--json")).json[0]
    await workbench.work()
    await workbench.chores("stamp", "delete", "remove", "check fixity", "describe")
    assert await exported_plaintext(workbench, kept.accession_id) == kept.plaintext
    assert (await moved(workbench)).moved == 1

    assert contents_of(workbench.folder / "archive") == before
    assert await places(workbench, kept, new) == [["archive", "archive-2"], ["archive-2"]]
    assert ("body", "archive") in [(line["what"], line["place"]) for line in receipt["beyond_reach"]]


async def test_a_move_empties_a_storage_which_can_then_be_left_out(workbench, user):
    uploads = await workbench.ready(user, "a", "b", "c")
    await workbench.add_storage("archive-2")

    result = await moved(workbench)
    uploads += await workbench.ready(user, "later")

    assert (result.moved, result.left, result.undeleted) == (3, 0, 0)
    assert await places(workbench, *uploads) == [["archive-2"]] * 4
    del workbench.env["SDA_ARCHIVE_LOCATION"]
    await workbench.add_storage("archive-2")
    await workbench.chores("describe")
    uploads += await workbench.ready(user, "last")
    assert [(each.name, each.copies) for each in await list_storages(workbench.database)][1:] == [("archive-2", 5)]
    assert [await exported_plaintext(workbench, each.key) for each in uploads] == [each.plaintext for each in uploads]


async def test_a_catalog_finishes_the_copy_that_a_restored_database_has_as_being_made(workbench, user, tmp_path):
    [upload] = await workbench.ready(user, "a")
    await workbench.database.execute("CREATE TABLE copies_before AS TABLE copies")
    await workbench.add_storage("archive-2")
    await moved(workbench)
    await workbench.sda("catalog", "backup", "-o", tmp_path / "catalog")
    as_in_the_middle_of_the_move = "UPDATE copies SET condition = 'pending'; INSERT INTO copies TABLE copies_before"
    await workbench.database.execute(as_in_the_middle_of_the_move)

    assert (await workbench.sda("catalog", "restore", tmp_path / "catalog")).status == 0

    assert await exported_plaintext(workbench, upload.key) == upload.plaintext


async def test_a_move_takes_the_backup_for_a_damaged_copy_and_leaves_one_that_has_no_good_copy(workbench, user):
    await workbench.add_storage("backup")
    saved, lost = await workbench.ready(user, "saved", "lost")
    for upload, name in ((saved, "archive"), (lost, "archive"), (lost, "backup")):
        (workbench.folder / name / await upload.body_key(name)).write_bytes(flip(await upload.body(name), 50))
    await workbench.add_storage("archive-2")

    result = await moved(workbench)

    assert await places(workbench, saved, lost) == [["archive-2", "backup"], ["archive", "backup"]]
    assert (result.left, [each.id for each in result.unmoved]) == (1, [(await lost.rows())[0]["id"]])
    assert await saved.body("archive-2") == await saved.body("backup")


async def test_a_move_stops_when_its_target_is_full_and_goes_on_to_another(workbench, user):
    uploads = await workbench.ready(user, "a", "b", "c")
    await workbench.add_storage("archive-2", max_gb=2500e-9)
    await workbench.add_storage("archive-3")
    await workbench.workers("janitor")
    await workbench.database.execute(
        "INSERT INTO workers (name, daemon, seen_at) VALUES ('janitor', 'janitor', 'infinity')"
    )

    first, second = await moved(workbench), await moved(workbench, target="archive-3")

    assert (first.moved, first.left, second.moved, second.left) == (2, 1, 1, 0)
    assert "the archive-2 is full" in first.unmoved[0].reason
    assert sorted(await places(workbench, *uploads)) == [["archive-2"], ["archive-2"], ["archive-3"]]


async def test_a_move_keeps_every_copy_while_its_target_is_away_and_can_be_called_off(workbench, user):
    [upload] = await workbench.ready(user, "a")
    await workbench.add_storage("archive-2")
    move = Move(workbench.database, "archive", "archive-2")
    await move.begin("test")
    waiting = asyncio.create_task(move.wait(lambda *_: None, lambda _: None))
    await workbench.workers("janitor")
    with unmounted(workbench.folder / "archive-2"):
        while not await upload.tasks("move", error_code="outage"):
            await workbench.work("janitor")

    assert (await workbench.sda("storage", "reopen", "archive")).status == 0

    with pytest.raises(SdaError, match="has stopped this move"):
        await waiting
    assert await places(workbench, upload, *await workbench.ready(user, "b")) == [["archive"]] * 2


async def test_the_janitor_goes_on_with_a_move_whose_command_was_cut_off_at_once(workbench, user):
    [upload] = await workbench.ready(user, "a")
    await workbench.add_storage("archive-2")
    await Move(workbench.database, "archive", "archive-2").begin("test")

    await workbench.chores("keep moves going")
    await workbench.work("janitor")

    assert await places(workbench, upload) == [["archive-2"]]


async def test_a_storage_whose_settings_the_janitor_lacks_is_away_and_a_node_without_room_is_a_fault(workbench, user):
    await workbench.ready(user, "a")
    await workbench.add_storage("archive-2", read_only=True)
    await workbench.add_storage("backup-2", read_only=True)
    del workbench.env["SDA_ARCHIVE_LOCATION"]
    await workbench.add_storage("archive-3")
    await workbench.chores("describe")

    archive = (await list_storages(workbench.database))[1]
    assert (archive.health, archive.trouble) == ("away", "sda-janitor: SDA_ARCHIVE_LOCATION is not set")

    await workbench.database.execute("UPDATE storages SET moving_to = 'archive-2' WHERE NOT read_only")
    async with Session(workbench.settings) as session:
        assert [flaw.result for flaw in await judged.check_of("room")(session)] == ["fault", "note"]


async def test_a_move_is_refused_between_roles_into_a_read_only_storage_and_for_an_unknown_name(workbench):
    await workbench.add_storage("backup")
    await workbench.add_storage("archive-2", read_only=True)
    for target, complaint in {"backup": "one archive", "archive-2": "read-only", "archive-9": "none of"}.items():
        with pytest.raises(SdaError, match=complaint):
            await Move(workbench.database, "archive", target).begin("test")
    assert [each.moving_to for each in await list_storages(workbench.database)] == [None] * 4
