"""The uploader's quickstart and how-tos."""

import re

import pytest

from tests.harness.account import PASSWORD, Account
from tests.harness.bundles import zipped
from tests.harness.journey import Upload
from tests.harness.manual import following
from tests.harness.waiting import eventually


@pytest.fixture
def account(posix, user, tmp_path):
    return Account(posix, user, tmp_path)


@pytest.fixture
def names(account):
    user = account.user
    return {
        "https://sda.example.org": account.url,
        "alice@example.org": user,
        "alice_example.org": user.replace("@", "_"),
    }


async def test_the_first_two_commands_upload_a_folder(posix, account, names):
    account.save("run-42/a.bam", b"reads")
    with following("uploading.md", account.home, account.environment, names) as reader:
        await reader.run("Upload your files", stdin=f"{PASSWORD}\n".encode())
        assert "Add it to a submission at Central EGA" in await reader.run("Follow your files")
    await posix.central.expect(account.user, "run-42/a.bam.c4gh", "files.inbox")


async def test_each_s3_client_uploads(posix, account, names):
    account.save("reads.bam", b"reads")
    await account.log_in()
    with following("uploader/s3-clients.md", account.home, account.environment, names) as reader:
        await reader.run("Encrypt your files")
        for client, key in {"s3cmd": "run-42/", "rclone": "run-42/", "boto3": ""}.items():
            await reader.run(f"With {client}")
            path = posix.node.path / "inbox" / account.user / key / "reads.bam.c4gh"
            assert path.read_bytes() == (account.home / "run-42/reads.bam.c4gh").read_bytes()
            path.unlink()


async def test_sftp_uploads_and_resumes(posix, account):
    upload = posix.new_upload(account.user, "run-42/reads.bam.c4gh", 200_000)
    account.save(upload.filepath, upload.content[:100_000])
    account.save("askpass", f"#!/bin/sh\necho '{PASSWORD}'".encode()).chmod(0o700)
    environment = account.environment | {"SSH_ASKPASS": str(account.home / "askpass"), "SSH_ASKPASS_REQUIRE": "force"}
    options = f"-F none -o UserKnownHostsFile={posix.node.path}/known_hosts -o PubkeyAuthentication=no"
    server = f"{options} -P {posix.node.env['SDA_SFTP_PORT']} {account.user}@127.0.0.1"
    with following(
        "uploader/sftp.md", account.home, environment, {"alice@example.org@inbox.example.org": server}
    ) as reader:
        await reader.run("Send a folder")
        account.save(upload.filepath, upload.content)
        assert "Resuming" in await reader.run("Go on after a broken connection")
    assert (posix.node.path / "inbox" / upload.key).read_bytes() == upload.content


async def test_a_job_finds_what_is_missing_and_a_bundle_is_unpacked(posix, account):
    late = posix.new_upload(account.user, "run-42/reads.bam.c4gh")
    account.save(late.filepath, late.content)
    await account.log_in()

    async def has_failed():
        return "refused" in (await account.sda("jobs", "show", reader.names["JOB"])).out

    with following("uploader/checking.md", account.home, account.environment) as reader:
        reader.names["JOB"] = re.search("[0-9a-f-]{36}", await reader.run("Compare your checksums"))[0]
        await eventually(has_failed)
        assert "not in your inbox" in await reader.run("Look at the job later", worst_status=1)
        await late.announced()
        await reader.run("Send the failed files again")

        member = posix.new_upload(account.user, "member.c4gh")
        await Upload(posix, account.user, "run-43.zip", zipped({member.filepath: member.content})).put()
        await reader.run("Send many small files as one")
        await member.expect("inbox")
