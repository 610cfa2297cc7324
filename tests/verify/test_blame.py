from functools import partial

import pytest

from tests.harness.journey import read, stream
from tests.harness.uploads import SEALED, flip
from tests.harness.waiting import eventually
from tests.operations.test_stuck import entry_of, named, run_commands_of

DAMAGE = {
    "flipped": lambda body: flip(body, SEALED + 100),
    "cut": lambda body: body[:SEALED],
    "swapped": lambda body: body[SEALED : 2 * SEALED] + body[:SEALED] + body[2 * SEALED :],
    "deleted": lambda body: None,
}


async def archive_and_damage(rig, upload, damage):
    await upload.send("ingest")
    await upload.in_state("archived")
    key = await upload.body_key()
    if damaged := DAMAGE[damage](read(rig.archive, key)):
        rig.archive.write(key, len(damaged), stream(damaged))
    else:
        rig.archive.delete(key)


async def test_a_body_that_the_node_damaged_is_archived_again(either, user):
    uploads = [await either.upload(user, damage, 3 * SEALED) for damage in DAMAGE]
    async with either.without("verify"):
        for upload in uploads:
            await archive_and_damage(either, upload, upload.filepath)
    for upload in uploads:
        await upload.completed()
        found = "copy missing" if upload.filepath == "deleted" else "copy damaged"
        assert (await upload.events())[-8:-2] == ["submitted", "archived", found, "submitted", "archived", "verified"]
        await eventually(partial(upload.has_bodies, 1))
        assert await upload.body() == upload.content[124:]
        assert not upload.received("error")


@pytest.mark.parametrize("inbox_copy", ["removed", "replaced"])
async def test_without_the_inbox_copy_the_file_fails_and_the_uploader_is_not_blamed(posix, user, inbox_copy):
    upload = await posix.upload(user, "a.part", 3 * SEALED)
    async with posix.without("verify"):
        await archive_and_damage(posix, upload, "flipped")
        posix.inbox.delete(upload.key)
        if inbox_copy == "replaced":
            await posix.upload(user, "a.part")
    assert (await upload.in_state("failed"))["error_code"] == "upload_gone"
    assert not upload.received("error")
    await run_commands_of(await named(upload, "upload_gone"), posix)
    assert await entry_of(upload) is None


async def test_an_archive_that_keeps_losing_a_body_fails_the_file(posix, user, tmp_path):
    upload = await posix.upload(user)
    async with posix.changed("verify", **posix.with_identity_of("archive", tmp_path)):
        await upload.send("ingest")
        assert (await upload.in_state("failed"))["repairs"] == 3
