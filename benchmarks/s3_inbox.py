"""Uploads by real S3 clients, to the inbox and straight to MinIO, and by `sda upload`."""

import os
import shutil
import tempfile
import time
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.bench import awaiting, node, peak_megabytes
from benchmarks.figures import Figure
from sda_common.concurrency import in_thread
from sda_common.s3.access import S3Access
from sda_common.storage.settings import StorageSettings
from tests.harness.account import Account
from tests.harness.uploads import encrypt
from tests.harness.waiting import eventually

LARGE, SMALL_COUNT = 2**30, 5000
WORK = {"large": ("one file of 1 GiB", 1), "small": ("5,000 files of 1 KiB", SMALL_COUNT)}
BOTO3 = """
import os, sys, boto3
from boto3.s3.transfer import TransferConfig, create_transfer_manager
folder, bucket, to = sys.argv[1:]
with create_transfer_manager(boto3.client("s3"), TransferConfig()) as manager:
    for sent in [manager.upload(f"{folder}/{name}", bucket, f"{to}/{name}") for name in os.listdir(folder)]:
        sent.result()
"""
CLIENTS = {
    "s3cmd": "s3cmd --config {server}.s3cmd --quiet put --recursive {folder}/ s3://{bucket}/{to}/",
    "rclone": "rclone --config {server}.rclone copy {folder} inbox:{bucket}/{to}",
    "boto3": ". ./{server}.aws; python send.py {folder} {bucket} {to}",
}
"""Each with its default settings."""
_IS_AT_REST = "SELECT NOT EXISTS (SELECT FROM tasks WHERE status = 'open' AND kind <> 'hold')"


async def upload(bench, kind="posix"):
    """rclone has to be installed. If sda-cli is on the PATH too, `sda upload` is compared with it."""
    with tempfile.TemporaryDirectory(prefix="sda-bench-") as home:
        async with node(kind, with_minio=True) as rig:
            account = Account(rig, "bench@example.org", Path(home))
            await account.log_in()
            buckets = await configure(account)
            make_files(account)
            for work in WORK:
                for run in bench.runs:
                    await compare(bench, account, buckets, work, f"{work}-{run}", kind)
            bench.record(
                Figure(f"Peak memory of the inbox daemon in those runs, {kind}", "MB"), peak_megabytes(rig, "inbox")
            )


async def onto_a_bucket(bench):
    await upload(bench, "s3")


async def configure(account):
    settings = StorageSettings.load("X_", {f"X_{k}": v for k, v in account.rig.node.minio.settings("straight").items()})
    await in_thread(account.rig.node.minio.create_bucket, settings)
    ours, key = await account.s3_access(), settings.s3_access_key.get_secret_value()
    secret = settings.s3_secret_key.get_secret_value()
    theirs = S3Access(
        url=settings.server, bucket=key, secret_key=secret, session_token="", expires_at=datetime.now(UTC)
    )
    for server, access in {"inbox": ours, "minio": theirs}.items():
        for suffix, text in {
            "s3cmd": access.for_s3cmd(),
            "rclone": access.for_rclone(),
            "aws": access.for_aws(),
        }.items():
            account.save(f"{server}.{suffix}", text.encode())
    account.save("send.py", BOTO3.encode())
    return {"inbox": ours.bucket, "minio": "straight"}


def make_files(account):
    plaintexts = {"large/0": os.urandom(2**24) * (LARGE // 2**24)}
    plaintexts |= {f"small/{number}": os.urandom(1024) for number in range(SMALL_COUNT)}
    for name, plaintext in plaintexts.items():
        account.save(f"plain/{name}", plaintext)
        account.save(f"{name}.c4gh", encrypt(plaintext, account.rig.public_key))


async def compare(bench, account, buckets, work, to, kind):
    what, count = WORK[work]

    async def seconds_for(script, announced=count):
        """The next run begins when the node has announced these files, and so has come to rest."""
        os.sync()
        async with awaiting(account.rig, "files.inbox", announced) if announced else nullcontext():
            started = time.perf_counter()
            status, output = await account.shell(script)
            assert status == 0, output
            seconds = time.perf_counter() - started
        await eventually(lambda: account.rig.database.fetchval(_IS_AT_REST), 600)
        return seconds

    for client, script in CLIENTS.items():
        ours, theirs = [
            await seconds_for(
                script.format(server=server, bucket=bucket, folder=work, to=f"{to}/{client}"),
                count * (server == "inbox"),
            )
            for server, bucket in buckets.items()
        ]
        yardstick = "The same client straight to MinIO"
        bench.record(
            Figure(f"Upload {what} with {client}, {kind} inbox", yardstick=yardstick, at_least=0.8), theirs / ours
        )
        bench.record(Figure(f"Upload {what} with {client}, {kind} inbox, in those runs", "s"), ours)

    ours = await seconds_for(f"cd plain; sda upload {work} --to {to}/sda")
    bench.record(Figure(f"`sda upload` of {what}, with its proof, {kind} inbox", "s"), ours)
    if shutil.which("sda-cli"):
        theirs = await seconds_for(
            f"cd plain/{work}; sda-cli encrypt --target {account.url} *; "
            f"sda-cli --config ~/inbox.s3cmd upload --target-directory {to}/sda-cli *.c4gh"
        )
        await account.shell(f"rm plain/{work}/*.*")
        yardstick = "`sda-cli encrypt` and `upload` to the same inbox"
        bench.record(Figure(f"`sda upload` of {what}, {kind} inbox", yardstick=yardstick, at_least=2), theirs / ours)
