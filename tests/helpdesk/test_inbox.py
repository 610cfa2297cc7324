import os
from contextlib import suppress

import pytest

from sda_common.actions import inbox_removal
from sda_common.preservation import deletion
from sda_common.reports.inbox_items import InboxFilter
from sda_common.storage import guarded_unlink
from sda_common.storage.base import Changed
from tests.harness.account import Account
from tests.harness.bundles import tarred
from tests.harness.journey import Upload
from tests.harness.waiting import eventually


async def kinds(rig, *options):
    return {item["filepath"]: item["kind"] for item in (await rig.sda("inbox", "list", *options, "--json")).json}


async def until_listed(rig, user, expected):
    async def is_so():
        return await kinds(rig, "--user", user) == expected

    try:
        await eventually(is_so)
    except AssertionError:
        assert await kinds(rig, "--user", user) == expected


async def test_each_thing_is_listed_with_why_and_all_that_no_file_needs_can_be_removed(either, user, tmp_path):
    waiting, ready, verified = [await either.announced(user, name) for name in ("waiting", "ready", "verified")]
    await ready.ready()
    await verified.verified()
    rejected = await Upload(either, user, "plain", b"plain text").announced()
    await Upload(either, user, "reads.filepart", b"crypt4gh").put()
    await Upload(either, user, "run/.sda-unfinished/half", b"crypt4gh").put()
    await Upload(either, user, "all.tar", tarred({"a": waiting.content})).put()
    s3 = await Account(either, user, tmp_path).boto()
    await s3.part(await s3.begin("in parts"), 1, waiting.content)
    staying = {"ready": "kept", "verified": "ingesting"}
    going = {"waiting": "waiting", "plain": "rejected", "reads.filepart": "temporary", "all.tar": "bundle"}
    going |= {"run/half": "unfinished", "in parts": "unfinished"}
    await until_listed(either, user, staying | going)
    assert "This is not a Crypt4GH file" in (await either.sda("inbox", "list", "--user", user.upper())).out

    remove = ("inbox", "remove", "--user", user, "--json")
    would = {
        each["filepath"] for each in (await either.sda(*remove, "--dry-run")).json if each["result"] == "would remove"
    }
    assert would == set(going)
    assert (await either.sda(*remove, "--older-than", "1h")).json == []
    assert await kinds(either, "--user", user) == staying | going

    [removed] = (await either.sda(*remove, "--kind", "rejected")).json
    assert (removed["filepath"], removed["removed"]) == ("plain", True)
    await rejected.expect("inbox", operation="remove")
    result = await either.sda(*remove)
    assert (result.status, sum(each["removed"] for each in result.json)) == (0, len(going) - 1)
    await waiting.expect("inbox", operation="remove")
    assert (await waiting.in_state("cancelled"))["reason"] == "An operator removed the upload from the inbox."
    assert "upload removed" in await waiting.events()
    assert {entry.key for entry in either.inbox.scan(f"{user}/").entries} == {ready.key, verified.key}
    assert "Uploads" not in await s3.list_multipart_uploads()
    await until_listed(either, user, staying)
    assert len((await either.sda("actions", f"remove upload {user}", "--json")).json) == len(going)
    await verified.completed()


async def test_an_age_is_counted_from_the_nodes_first_sight_and_a_stray_file_is_shown(posix, user):
    (folder := posix.node.path / "inbox" / user).mkdir()
    for name in ("old.part", os.fsdecode(b"latin-\xe5")):
        (folder / name).write_bytes(b"crypt4gh")
        os.utime(folder / name, (0, 0))
    await eventually(lambda: kinds(posix, "--path", f"{user}/latin"))
    assert await kinds(posix, "--path", user) == {"old.part": "temporary", f"{user}/latin-\\udce5": "stray"}
    assert await kinds(posix, "--path", user, "--older-than", "1d") == {}
    assert (await posix.sda("inbox", "remove", "--path", f"{user}/", "--older-than", "0")).status == 0
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("options", [[], ["--user", ""], ["--user", "example"], ["--older-than", "soon"]])
async def test_a_removal_needs_a_clear_filter(workbench, options):
    await workbench.announced("ann@example.org")
    assert (await workbench.sda("inbox", "remove", *options, "--dry-run")).status == 2


async def test_the_rule_for_deleting_holds_whatever_was_chosen_earlier(workbench, user):
    """Each of these was only waiting when an operator chose it."""
    [ready, renamed] = await workbench.ready(user, "ready", "renamed")
    triggered, replaced = await workbench.announced(user, "triggered"), await workbench.announced(user, "replaced")
    await triggered.send("ingest")
    chosen = {upload.key: workbench.inbox.stat(upload.key).version for upload in (ready, triggered, replaced)}
    await workbench.upload(user, "replaced")
    (workbench.folder / "inbox" / renamed.key).rename(workbench.folder / "inbox" / user / "new name")
    moved = workbench.inbox.stat(f"{user}/new name")
    move = "UPDATE inbox_entries SET inbox_path = $2, version = $3 WHERE inbox_path = $1"
    await workbench.database.execute(move, renamed.key, moved.key, moved.version)

    for key, version in (chosen | {moved.key: moved.version}).items():
        with pytest.raises(Changed if key == replaced.key else deletion.StillNeeded):
            await deletion.delete(workbench.storages, deletion.UnwantedUpload(key, version))
    assert len(workbench.inbox.scan(user).entries) == 4


async def test_an_upload_in_parts_stays_if_it_goes_on_while_the_operator_is_asked(posix, user, tmp_path):
    s3, content = await Account(posix, user, tmp_path).boto(), posix.new_upload(user).content
    await s3.part(upload := await s3.begin("in parts"), 1, content)
    chosen = await inbox_removal.select(posix.database, InboxFilter(user=user))
    await s3.part(upload, 2, content)

    [result] = await inbox_removal.remove(posix.database, chosen, "test", seconds=45)

    assert result.result == "left alone: it has changed since it was listed"
    assert len((await s3.list_parts(**upload))["Parts"]) == 2
    await s3.abort_multipart_upload(**upload)


async def test_a_removal_that_died_halfway_leaves_no_hidden_file(workbench, user):
    upload, folder = await workbench.announced(user, "a"), workbench.folder / "inbox" / user
    version = workbench.inbox.stat(upload.key).version
    (folder / "a").rename(folder / guarded_unlink._name_aside("a"))

    with suppress(Changed):  # moving it has changed its version, so it may be listed again instead
        await deletion.delete(workbench.storages, deletion.UnwantedUpload(upload.key, version))

    assert [path.name for path in folder.iterdir()] in ([], ["a"])
