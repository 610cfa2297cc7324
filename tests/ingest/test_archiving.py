import os

import pytest

from tests.harness.journey import Upload
from tests.harness.uploads import checksums


@pytest.mark.parametrize("kinds", [None, [], ["md5"], ["md5", "sha256"]])
async def test_a_file_that_was_never_announced_is_ingested_with_any_checksums(posix, user, kinds):
    upload = await posix.upload(user, "ignored-by-the-inbox.part")
    await upload.send("ingest", encrypted_checksums=kinds and checksums(upload.content, kinds))
    verified = await upload.expect("verified")
    assert verified["encrypted_checksums"] == checksums(upload.content, ["sha256", "md5"] if kinds else ["sha256"])
    assert await upload.events() == ["submitted", "archived", "verified"]


async def test_a_wrong_md5_is_rejected_beside_a_right_sha256(posix, user):
    upload = await posix.upload(user)
    announced = checksums(upload.content, ["sha256"]) + checksums(b"other", ["md5"])
    trigger = await upload.send("ingest", encrypted_checksums=announced)
    error = await upload.expect("error")
    assert "differs from the announced checksum" in error["reason"]
    assert (error["encrypted_checksums"], error.correlation_id) == (announced, trigger)


async def test_a_file_that_is_not_there_is_rejected_and_may_come_later(either, user):
    upload = either.new_upload(user)
    await upload.send("ingest")
    assert "not in your inbox" in (await upload.expect("error"))["reason"]
    await upload.put()
    await upload.ready()


async def test_a_file_over_the_limit_is_rejected_unread(posix, user):
    upload = await posix.upload(user, "huge.part")
    os.truncate(path := posix.node.path / "inbox" / upload.key, 5 * 2**40 + 1)
    await upload.send("ingest")
    assert "limit of 5 TiB" in (await upload.expect("error"))["reason"]
    path.unlink()


@pytest.mark.parametrize("announced", [True, False])
async def test_a_file_that_changes_while_it_is_read_is_rejected(posix, user, announced):
    async with posix.endless_upload(user) as upload:
        await upload.send("ingest", **({} if announced else {"encrypted_checksums": None}))
        await upload.being_read()
        with (posix.node.path / "inbox" / upload.key).open("ab") as file:
            file.write(b"more")
        assert "changed after it was submitted" in (await upload.expect("error"))["reason"]
        assert await upload.leaves_nothing()


async def test_the_inbox_layout_is_a_setting(posix, user):
    upload = posix.new_upload(user, f"{user.replace('@', '_')}/a.part")
    await Upload(posix, "p11-" + user.replace("@", "_"), "a.part", upload.content).put()
    layout = {"SDA_LAYOUT_STYLE": "sda", "SDA_LAYOUT_PREFIX": "p11-"}
    async with posix.changed("interceptor", "finalize", **layout):
        await upload.send("ingest")
        assert (await upload.completed())["filepath"] == upload.filepath
