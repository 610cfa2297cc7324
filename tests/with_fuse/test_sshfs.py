"""The inbox as a mounted folder. This needs sshfs, rsync and the right to use /dev/fuse: `make test-with-fuse`."""

import pytest

from tests.harness.clients import Uploader

MOUNT = """
mkdir inbox
echo "$PASSWORD" | sshfs -F /dev/null -o UserKnownHostsFile=$KNOWN_HOSTS,IdentityAgent=none,password_stdin \\
    -p $PORT $LOGIN@127.0.0.1: inbox
trap 'fusermount3 -uz inbox' EXIT
"""


@pytest.mark.parametrize(
    "command",
    [
        "cp -r run inbox; df inbox; diff -r run inbox/run",
        "cp -a run inbox; cp -a run inbox",
        "rsync -rt run inbox",
        "cp -r run moved; mv moved inbox/run",
        "tar c run | tar x --no-same-owner -C inbox",
        "mkdir inbox/run; touch inbox/run/done.c4gh; cp -r run inbox",
    ],
)
async def test_a_folder_is_copied(posix, user, tmp_path, command):
    uploader = Uploader.of(posix, user, tmp_path)
    status, said = await uploader.run(MOUNT + command)
    assert status == 0, said
    await uploader.expect_everything()


async def test_rsync_resumes_a_folder(posix, user, tmp_path):
    uploader = Uploader.of(posix, user, tmp_path)
    await uploader.break_off()
    status, said = await uploader.run(f"{MOUNT} rsync -rt --append run inbox")
    assert status == 0, said
    await uploader.expect_everything()


async def test_plaintext_is_refused_and_replaces_nothing(posix, user, tmp_path):
    uploader = Uploader.of(posix, user, tmp_path)
    status, said = await uploader.run(f"{MOUNT} cp -r run inbox; seq 99999 > plain; cp plain inbox/run/done.c4gh")
    assert (status, "done.c4gh" in said) == (1, True)
    await uploader.expect_everything()
