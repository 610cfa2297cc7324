"""The S3 inbox with real clients, which have their default settings and what `sda s3-config` prints."""

import pytest

from tests.harness.account import Account
from tests.harness.uploads import checksums

SIZES = {"a.c4gh": 900, "lane 2/Åsa+1.c4gh": 99_000, "large.c4gh": 51 * 2**20}
CLIENTS = {
    "s3cmd": {
        "set up": "sda s3-config > ~/.s3cfg",
        "send": "s3cmd sync run s3://$BUCKET/",
        "list": "s3cmd ls -r s3://$BUCKET/",
        "remove": "s3cmd del -r s3://$BUCKET/run/",
    },
    "rclone": {
        "set up": "sda s3-config --for rclone > ~/.rclone.conf",
        "send": "rclone copy --s3-upload-cutoff 20M run inbox:$BUCKET/run",  # by default 200M
        "list": "rclone ls inbox:$BUCKET",
        "remove": "rclone delete inbox:$BUCKET/run",
    },
}


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_folder_is_sent_once_listed_and_removed_and_plaintext_is_explained(either, user, tmp_path, client):
    account, uploads = (
        Account(either, user, tmp_path),
        [either.new_upload(user, f"run/{k}", v) for k, v in SIZES.items()],
    )
    for upload in uploads:
        account.save(upload.filepath, upload.content)

    async def do(step, succeeds=True):
        status, output = await account.shell(
            f"unset AWS_CA_BUNDLE; BUCKET={user.replace('@', '_')}; {CLIENTS[client][step]}"
        )
        assert (status == 0) == succeeds, output
        return output

    await account.log_in()
    await do("set up")
    await do("send")
    for upload in uploads:
        await upload.expect("inbox", encrypted_checksums=checksums(upload.content, ["sha256"]))
    listing = await do("list")
    assert all(upload.filepath in listing for upload in uploads)

    received = await either.metric("inbox", "sda_s3_received_bytes_total")
    (tmp_path / "run/a.c4gh").touch()
    await do("send")
    assert await either.metric("inbox", "sda_s3_received_bytes_total") == received

    account.save("run/plain.fastq", b"@read\nACGT\n+\nIIII\n")
    assert "not a Crypt4GH file" in await do("send", succeeds=False)
    await do("remove")
    for upload in uploads:
        await upload.expect("inbox", operation="remove")


async def test_boto3_needs_only_the_variables(either, user, tmp_path):
    account, upload = Account(either, user, tmp_path), either.new_upload(user, size=20 * 2**20)
    account.save("a", upload.content)
    await account.log_in()
    script = f"import boto3; boto3.client('s3').upload_file('a', '{user.replace('@', '_')}', '{upload.filepath}')"
    assert await account.shell(f'eval "$(sda s3-config --for aws)"; python -c "{script}"') == (0, "")
    await upload.expect("inbox", encrypted_checksums=checksums(upload.content, ["sha256"]))
