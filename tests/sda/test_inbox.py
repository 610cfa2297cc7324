import os

import pytest

from tests.harness.journey import Upload, read


async def test_a_plain_file_is_encrypted_on_its_way_in(either, user, tmp_path):
    (tmp_path / "reads.bam").write_bytes(plaintext := os.urandom(17 * 2**20))
    assert (await either.sda("inbox", "put", tmp_path / "reads.bam", "--user", user)).out == f"{user}/reads.bam.c4gh\n"
    await Upload(either, user, "reads.bam.c4gh", read(either.inbox, f"{user}/reads.bam.c4gh"), plaintext).ready()


async def test_an_encrypted_file_goes_in_as_it_is(posix, user, tmp_path):
    upload = posix.new_upload(user, "a.c4gh")
    (tmp_path / "a.c4gh").write_bytes(upload.content)
    await posix.sda("inbox", "put", tmp_path / "a.c4gh", "--user", user)
    assert read(posix.inbox, upload.key) == upload.content


@pytest.mark.parametrize("where", [("--user", ".."), ("--user", "a", "--path", "../b/x"), ("--user", "")])
async def test_nothing_is_put_outside_a_users_folder(posix, where):
    result = await posix.sda("inbox", "put", __file__, *where)
    assert (result.status, result.err.count("\n")) == (2, 1)
