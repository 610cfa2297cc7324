import asyncio
import os
import signal
import sys
from dataclasses import replace
from uuid import uuid4

import pytest

from inbox.announcer import Announced, Announcer
from sda_common.files.digests import UploadDigests
from sda_common.storage.base import Changed
from sda_common.storage.layout import InboxLayout, is_temporary
from tests.harness import unprivileged
from tests.harness.journey import Upload
from tests.harness.uploads import checksums
from tests.harness.waiting import eventually


def changes(rig, user):
    return sorted((m["operation"], m["filepath"]) for m in rig.central.received_for(user) if m.key == "files.inbox")


async def caught_up(rig):
    """Once a later upload has been announced, so has every change before it."""
    for _ in range(2):
        await (await rig.upload(f"{uuid4().hex}@example.org")).expect("inbox")


@pytest.fixture
def home(posix, user):
    (folder := posix.node.path / "inbox" / user).mkdir()
    return folder


@pytest.mark.parametrize(
    ("path", "temporary"),
    [
        ("u/.a.c4gh.Xy12Zq", True),
        ("u/d/.~tmp~/a.c4gh", True),
        ("u/.rsync-partial/a.c4gh", True),
        ("u/a.c4gh.filepart", True),
        ("u/a.c4gh.part", True),
        ("u/.nfs00000001a", True),
        ("u/.a.c4gh", False),
        ("u/a.part.c4gh", False),
        ("u/a.c4gh.Xy12Zq", False),
    ],
)
def test_temporary_names(path, temporary):
    assert is_temporary(path) == temporary


async def test_an_upload_a_replacement_and_a_removal_are_announced(either, user):
    first = await either.upload(user)
    await first.expect("inbox", encrypted_checksums=checksums(first.content, ["sha256"]))
    second = await either.upload(user)
    await second.expect("inbox", encrypted_checksums=checksums(second.content, ["sha256"]))
    assert [row["state"] for row in await second.rows()] == ["cancelled", "uploaded"]

    either.inbox.delete(second.key)
    removal = await second.expect("inbox", operation="remove")
    assert removal.body == {"operation": "remove", "user": user, "filepath": second.filepath}
    assert "removed from the inbox" in (await second.in_state("cancelled"))["reason"]


async def test_a_file_is_announced_once_it_has_its_final_name(posix, user, home):
    (home / "a.c4gh.filepart").write_bytes(b"data")
    await caught_up(posix)
    (home / "a.c4gh.filepart").rename(home / "a.c4gh")
    await caught_up(posix)
    assert changes(posix, user) == [("upload", "a.c4gh")]


@pytest.mark.slow
async def test_a_growing_file_is_announced_only_when_it_has_stopped(posix, user, home):
    async def grow():
        with (home / "a").open("wb", buffering=0) as file:
            while not done.is_set():
                file.write(b"x")
                await asyncio.sleep(0.01)

    async with posix.changed("inbox", SDA_WATCH_SETTLE_SECONDS="1"):
        done, growing = asyncio.Event(), asyncio.create_task(grow())
        await caught_up(posix)
        done.set()
        await growing
        announced = await posix.central.expect(user, "a", "files.inbox")
    assert announced["encrypted_checksums"] == checksums((home / "a").read_bytes(), ["sha256"])


async def test_a_rename_is_announced_as_one_and_the_file_is_not_read_again(posix, user, home):
    upload = await posix.upload(user, "old/a.c4gh", size=100_000)
    await upload.expect("inbox")
    before = await upload.in_state("uploaded")
    hashed = await posix.metric("inbox", "sda_inbox_hashed_bytes_total")

    (home / "old").rename(home / "new")
    upload.filepath = "new/a.c4gh"
    rename = await upload.expect("inbox")

    assert rename.body == {"operation": "rename", "user": user, "filepath": "new/a.c4gh", "oldpath": "old/a.c4gh"}
    assert (await upload.ready())["id"] == before["id"]
    assert await posix.metric("inbox", "sda_inbox_hashed_bytes_total") == hashed > 100_000


async def test_a_move_to_another_user_is_a_removal_and_an_upload(posix, user, home):
    upload = await posix.upload(f"other-{user}")
    await upload.expect("inbox")
    (home.parent / upload.key).rename(home / "mine")
    await upload.expect("inbox", operation="remove")
    assert (await posix.central.expect(user, "mine", "files.inbox"))["operation"] == "upload"


async def test_touching_a_file_announces_nothing(posix, user, home):
    upload = await posix.upload(user)
    await upload.expect("inbox")
    os.utime(home / upload.filepath, (1, 1))
    await caught_up(posix)
    assert changes(posix, user) == [("upload", upload.filepath)]
    assert len(await upload.rows()) == 1


async def test_a_restart_neither_repeats_nor_misses_nor_hashes_again(either, user):
    kept, removed = await either.upload(user, "kept", size=500_000), await either.upload(user, "removed")
    await caught_up(either)
    async with either.without("inbox"):
        either.inbox.delete(removed.key)
        await either.upload(user, "new")
    await caught_up(either)
    assert changes(either, user) == [
        ("remove", "removed"),
        ("upload", "kept"),
        ("upload", "new"),
        ("upload", "removed"),
    ]
    assert await either.metric("inbox", "sda_inbox_hashed_bytes_total") < len(kept.content)


@pytest.mark.slow
async def test_a_second_replica_stands_by_and_takes_over(posix, user):
    async with posix.without("inbox"), posix.replica("inbox-2"):
        await (await posix.upload(user, "first")).expect("inbox")
        await posix.start("inbox")
        await (await posix.upload(user, "second")).expect("inbox")
        await caught_up(posix)
        assert await posix.metric("inbox", "sda_inbox_hashed_bytes_total") == 0
        await posix.supervisor.stop("inbox-2", signal.SIGKILL)
        await (await posix.upload(user, "third")).expect("inbox")
    assert changes(posix, user) == [("upload", "first"), ("upload", "second"), ("upload", "third")]


async def test_an_unmounted_inbox_is_an_outage_and_not_a_removal(posix, user):
    upload = await posix.upload(user)
    await upload.expect("inbox")
    with posix.unmounted("inbox"):
        await upload.send("ingest")
        await eventually(lambda: "cannot list the inbox" in posix.supervisor.log_of("inbox").read_text())
        await posix.until_waiting_for("inbox", "inbox", "ingest")
    await upload.completed()
    await caught_up(posix)
    assert changes(posix, user) == [("upload", upload.filepath)]


async def test_files_that_cannot_be_announced_hold_up_no_others(posix, user, home):
    (home / os.fsdecode(b"not-utf-8-\xff")).write_bytes(b"x")
    (deep := home.joinpath(*["d" * 200] * 6)).mkdir(parents=True)
    (deep / "too-long").write_bytes(b"x")
    (home.parent / f"loose-{user}").write_bytes(b"x")
    await Upload(posix, user, "fine", b"x").put()
    await caught_up(posix)
    assert changes(posix, user) == [("upload", "fine")]


async def test_what_was_seen_of_a_path_does_not_undo_a_newer_upload_to_it(posix, user):
    announcer = Announcer(posix.database, lambda _: None, posix.inbox, InboxLayout())
    older = await posix.announced(user)
    seen, name = posix.inbox.stat(older.key), announcer.name_of(older.key)
    newer = await posix.upload(user)
    await newer.expect("inbox", count=2)

    with pytest.raises(Changed):
        await announcer.upload(seen, name, UploadDigests("0" * 64))
    await announcer.rename(seen.key, Announced(seen.version, seen.identity), name, replace(seen, key=f"{user}/b"), name)
    await announcer.remove(seen.key, seen.version)

    assert (await newer.in_state("uploaded"))["announced_sha256"] == checksums(newer.content)[0]["value"]


async def test_an_upload_or_a_folder_that_cannot_be_read_is_stuck_until_it_can_be(posix, user, home):
    async def unreadable():
        stuck = (await posix.sda("stuck", "--cause", "inbox_unreadable", "--json")).json
        return {each["filepath"]: each["detail"] for each in stuck if each["user"] == user}

    async with posix.without("inbox"):
        file, inside = await posix.upload(user, "closed.c4gh"), await posix.upload(user, "closed/a.c4gh")
        for name in ("closed.c4gh", "closed"):
            (home / name).chmod(0)
        await posix.start("inbox", [sys.executable, "-m", unprivileged.__name__, "inbox"])

        await eventually(lambda: posix.metric_exceeds(1, "janitor", "sda_stuck_files", cause="inbox_unreadable"))
        found = await unreadable()
        assert found.keys() == {"closed.c4gh", "closed/"}
        assert all("Permission denied" in detail for detail in found.values())

        for name in ("closed.c4gh", "closed"):
            (home / name).chmod(0o700)
        for upload in (file, inside):
            await upload.expect("inbox")
        await caught_up(posix)
        assert await unreadable() == {}
