"""One large file at a time: its rates beside their yardsticks, and the daemons' memory."""

import asyncio
import os
import subprocess
import time
from contextlib import closing
from itertools import chain, product, repeat

import botocore.config
import botocore.session

from benchmarks.bench import awaiting, cpu_seconds, hash_rate, node, peak_megabytes, trigger
from benchmarks.figures import Figure
from sda_common.pipeline import DAEMONS
from sda_common.storage.layout import body_prefix
from tests.harness.journey import stream
from tests.harness.proxy import delaying
from tests.harness.uploads import key_packet, make_body, make_header
from tests.harness.waiting import eventually

GIB = 2**30
SIZE = 2 * GIB
BLOCK = 2**24

VERIFY = Figure("Verify one 2 GiB file, POSIX", yardstick="One core's MD5", at_least=0.93)
INGEST = Figure("Ingest it", yardstick="`cp` with `sync`", at_least=1)
WHOLE = Figure("Trigger to completed for it", yardstick="One core's MD5", at_least=0.66)
CPU = Figure("CPU time of inbox, ingest and verify for it", "s per GiB", at_most=5)
FIXITY = Figure("Check its fixity", yardstick="One core's SHA-256", at_least=0.8)
S3_VERIFY = Figure("Verify from S3", yardstick="The slower of MD5 and a plain download", at_least=0.7)
S3_INGEST = Figure("Ingest S3 to S3", yardstick="A plain streamed download and upload", at_least=0.7)
DELAYED_VERIFY = Figure("Verify 1 GiB with 20 ms added to each request", yardstick="No delay", at_least=0.8)
DELAYED_INGEST = Figure("Ingest 1 GiB with 20 ms added to each request", yardstick="No delay", at_least=0.8)
MEMORY = {
    "posix": Figure("Peak memory of the largest daemon, 20 GiB file, POSIX", "MB", at_most=110),
    "s3": Figure("The same on S3", "MB", at_most=400),
}


async def upload(rig, user, size=SIZE):
    """Drop a file in the inbox and wait for its announcement. Its body is one random stretch, repeated."""
    data_key = os.urandom(32)
    header, block = make_header([key_packet(data_key)], rig.public_key), make_body(os.urandom(BLOCK), data_key)
    chunks = stream(*chain([header], repeat(block, size // BLOCK)))
    async with awaiting(rig, "files.inbox", 1):
        await asyncio.to_thread(rig.inbox.write, f"{user}/large", len(header) + len(block) * (size // BLOCK), chunks)


async def take_through(rig, user, size=SIZE, then=()):
    """The rates of ingest, verify and the whole, and the results of `then`. Afterwards the file is removed."""
    seconds = await trigger(rig, user)
    query = "SELECT event, at, file_id FROM events JOIN files ON files.id = file_id WHERE username = $1"
    events = await rig.database.fetch(query, user)
    at = {event["event"]: event["at"].timestamp() for event in events}
    rates = size / (at["archived"] - at["submitted"]), size / (at["verified"] - at["archived"]), size / seconds
    also = [await each(rig, events[0]["file_id"]) for each in then]
    async with awaiting(rig, "files.inbox", 1):
        for copy in rig.archive.scan(body_prefix(events[0]["file_id"])).entries:
            rig.archive.delete(copy.key)
        rig.inbox.delete(f"{user}/large")
    return *rates, *also


async def cpu_so_far(rig, _):
    return cpu_seconds(rig)


async def fixity_rate(rig, file_id):
    """From the janitor's claim to its record of the check, which leaves out the command's start and its polling."""
    checking = asyncio.create_task(rig.sda("fixity", "check", file_id))
    claimed = "SELECT started_at FROM tasks WHERE kind = 'check' AND file_id = $1"
    started = await eventually(lambda: rig.database.fetchval(claimed, file_id))
    assert (await checking).status == 0
    ended = await rig.database.fetchval("SELECT checked_at FROM files WHERE id = $1", file_id)
    return SIZE / (ended - started).total_seconds()


async def timed(work, *arguments):
    started = time.perf_counter()
    await asyncio.to_thread(work, *arguments)
    return SIZE / (time.perf_counter() - started)


async def on_posix(bench):
    async with node() as rig:
        for run in bench.runs:
            before = cpu_seconds(rig)
            await upload(rig, user := f"run{run}")
            source, copy = rig.node.path / "inbox" / user / "large", rig.node.path / "copy"
            copying = await timed(
                subprocess.check_call, ["sh", "-c", 'cp --reflink=never "$0" "$1" && sync "$1"', source, copy]
            )
            copy.unlink()
            os.sync()
            md5, sha256 = hash_rate("md5"), hash_rate("sha256")
            ingest, verify, whole, after, fixity = await take_through(rig, user, then=[cpu_so_far, fixity_rate])
            bench.record_cpu("s per GiB, POSIX", before, after, SIZE / GIB)

            bench.record(VERIFY, verify / md5)
            bench.record(INGEST, ingest / copying)
            bench.record(WHOLE, whole / md5)
            bench.record(CPU, sum(after[name] - before[name] for name in ("inbox", "ingest", "verify")) / (SIZE / GIB))
            bench.record(FIXITY, fixity / sha256)
            rates = {"Verify": verify, "Ingest": ingest, "MD5": md5, "SHA-256": sha256, "`cp` with `sync`": copying}
            bench.record_rates("POSIX", rates)


class PlainS3:
    """The SDK's ordinary client with one stream each way, as a yardstick."""

    def __init__(self, env):
        config = botocore.config.Config(
            request_checksum_calculation="when_required", s3={"payload_signing_enabled": False}
        )
        login = env["SDA_INBOX_S3_ACCESS_KEY"], env["SDA_INBOX_S3_SECRET_KEY"]
        options = dict(zip(("aws_access_key_id", "aws_secret_access_key"), login, strict=True))
        session = botocore.session.get_session()
        self._client = session.create_client(
            "s3", "us-east-1", endpoint_url=env["SDA_INBOX_S3_ENDPOINT"], config=config, **options
        )
        self.close = self._client.close

    def download(self, key):
        for _ in self._client.get_object(Bucket="inbox", Key=key)["Body"].iter_chunks(2**22):
            pass

    def copy(self, key):
        source = self._client.get_object(Bucket="inbox", Key=key)
        self._client.put_object(
            Bucket="archive", Key="copy", Body=source["Body"], ContentLength=source["ContentLength"]
        )


async def on_s3(bench):
    async with node("s3") as rig:
        undelayed = []
        with closing(PlainS3(rig.node.env)) as plain:
            for run in bench.runs:
                await upload(rig, user := f"run{run}")
                download, copying = (
                    await timed(plain.download, f"{user}/large"),
                    await timed(plain.copy, f"{user}/large"),
                )
                rig.archive.delete("copy")
                md5, before = hash_rate("md5"), cpu_seconds(rig)
                ingest, verify, _ = await take_through(rig, user)
                bench.record_cpu("s per GiB, S3", before, cpu_seconds(rig), SIZE / GIB)
                bench.record(S3_VERIFY, verify / min(md5, download))
                bench.record(S3_INGEST, ingest / copying)
                rates = {"Verify": verify, "Ingest": ingest, "Download": download, "Download and upload": copying}
                bench.record_rates("S3", rates)

        # The proxy is there both times, so that only the delay differs.
        for delay in (0, 0.02):
            async with delaying(rig.node.home.port("minio"), delay) as url:
                endpoints = {"SDA_INBOX_S3_ENDPOINT": url, "SDA_ARCHIVE_S3_ENDPOINT": url}
                async with rig.changed("ingest", "verify", **endpoints):
                    for run in bench.runs:
                        await upload(rig, user := f"delay{delay}-{run}", SIZE // 2)
                        ingest, verify, _ = await take_through(rig, user, SIZE // 2)
                        if delay:
                            bench.record(DELAYED_VERIFY, verify / undelayed[run][1])
                            bench.record(DELAYED_INGEST, ingest / undelayed[run][0])
                        else:
                            undelayed.append((ingest, verify))


async def memory(bench):
    for storage, _ in product(MEMORY, bench.runs):
        async with node(storage) as rig:
            await upload(rig, "memory", 20 * GIB)
            await take_through(rig, "memory", 20 * GIB)
            bench.record(MEMORY[storage], max(peak_megabytes(rig, daemon) for daemon in DAEMONS))
