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
from sda.local.node import DAEMONS
from sda_common.storage.layout import body_key
from tests.harness.journey import stream
from tests.harness.proxy import delaying
from tests.harness.uploads import key_packet, make_body, make_header

GIB = 2**30
SIZE = 2 * GIB
BLOCK = 2**24


async def upload(rig, user, size=SIZE):
    """Drop a file in the inbox and wait for its announcement. Its body is one random stretch, repeated."""
    data_key = os.urandom(32)
    header, block = make_header([key_packet(data_key)], rig.public_key), make_body(os.urandom(BLOCK), data_key)
    chunks = stream(*chain([header], repeat(block, size // BLOCK)))
    async with awaiting(rig, "files.inbox", 1):
        await asyncio.to_thread(rig.inbox.write, f"{user}/large", len(header) + len(block) * (size // BLOCK), chunks)


async def take_through(rig, user, size=SIZE):
    """The rates of ingest, of verify and of the whole. Afterwards the file's bytes are removed."""
    seconds = await trigger(rig, user)
    query = "SELECT event, at, file_id FROM events JOIN files ON files.id = file_id WHERE username = $1"
    events = await rig.database.fetch(query, user)
    at = {event["event"]: event["at"].timestamp() for event in events}
    rates = size / (at["archived"] - at["submitted"]), size / (at["verified"] - at["archived"]), size / seconds
    async with awaiting(rig, "files.inbox", 1):
        rig.archive.delete(body_key(events[0]["file_id"]))
        rig.inbox.delete(f"{user}/large")
    return rates


async def timed(work, *arguments):
    started = time.perf_counter()
    await asyncio.to_thread(work, *arguments)
    return SIZE / (time.perf_counter() - started)


async def on_posix(bench):
    cores = len(os.sched_getaffinity(0))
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
            ingest, verify, whole = await take_through(rig, user)
            bench.record_cpu("s per GiB, POSIX", before, cpu_seconds(rig), SIZE / GIB)

            bench.record("Verify 2 GiB, POSIX, of one core's MD5", verify / md5, target="0.92")
            yardstick = min(copying, sha256 * min(cores, 2) / 2)
            bench.record(
                "Ingest it, of the slower of `cp` with `sync` and two SHA-256", ingest / yardstick, target="0.85"
            )
            bench.record("Trigger to completed, of one core's MD5", whole / md5, target="0.48")
            rates = {"Verify": verify, "Ingest": ingest, "MD5": md5, "SHA-256": sha256, "`cp` with `sync`": copying}
            for name, rate in rates.items():
                bench.record(f"{name}, in those runs", rate / 1e6, "MB/s")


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
                bench.record(
                    "Verify from S3, of the slower of MD5 and a download", verify / min(md5, download), target="0.7"
                )
                bench.record("Ingest S3 to S3, of a streamed download and upload", ingest / copying, target="0.7")
                for name, rate in {
                    "Verify": verify,
                    "Ingest": ingest,
                    "Download": download,
                    "Download and upload": copying,
                }.items():
                    bench.record(f"{name}, in those S3 runs", rate / 1e6, "MB/s")

        # The proxy is there both times, so that only the delay differs.
        for delay in (0, 0.02):
            async with delaying(rig.node.home.port("minio"), delay) as url:
                endpoints = {"SDA_INBOX_S3_ENDPOINT": url, "SDA_ARCHIVE_S3_ENDPOINT": url}
                async with rig.changed("ingest", "verify", **endpoints):
                    for run in bench.runs:
                        await upload(rig, user := f"delay{delay}-{run}", SIZE // 2)
                        ingest, verify, _ = await take_through(rig, user, SIZE // 2)
                        if not delay:
                            undelayed.append((ingest, verify))
                            continue
                        bench.record(
                            "Verify with 20 ms on each request, of without", verify / undelayed[run][1], target="0.8"
                        )
                        bench.record(
                            "Ingest with 20 ms on each request, of without", ingest / undelayed[run][0], target="0.8"
                        )


async def memory(bench):
    for (storage, target), _ in product([("posix", "150"), ("s3", "400")], bench.runs):
        async with node(storage) as rig:
            await upload(rig, "memory", 20 * GIB)
            await take_through(rig, "memory", 20 * GIB)
            peak = max(peak_megabytes(rig, daemon) for daemon in DAEMONS)
            bench.record(f"Peak memory of the largest daemon, 20 GiB file, {storage.upper()}", peak, "MB", target)
