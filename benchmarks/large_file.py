"""Takes one large file through a local node, and reports verify's rate and each daemon's peak memory."""

import asyncio
import hashlib
import os
import re
import sys
import tempfile
import time
from pathlib import Path

from sda import uploading
from sda.local.node import DAEMONS
from tests.harness.rig import rigged


def md5_rate():
    block, md5, started = os.urandom(2**21), hashlib.md5(), time.perf_counter()
    for _ in range(512):
        md5.update(block)
    return 2**30 / (time.perf_counter() - started)


async def main(storage, size=4 * 2**30):
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder) / "plain").touch()
        os.truncate(source, size)
        async with rigged(Path(folder) / "node", storage={"inbox": storage, "archive": storage}) as rig:
            names = {"user": "bench", "filepath": "large"}
            await asyncio.to_thread(uploading.upload, rig.inbox, "bench/large", source, rig.public_key)
            announced = await rig.central.expect("bench", "large", "files.inbox")
            yardstick = md5_rate()
            await rig.central.send({"type": "ingest", **announced.body})
            verified = await rig.central.expect("bench", "large", "files.verified")
            await rig.central.send({"type": "accession", "accession_id": "EGAF00000000001", **verified.body, **names})
            await rig.central.expect("bench", "large", "files.completed")

            at = dict(await rig.database.fetch("SELECT event, at FROM events"))
            rate = size / (at["verified"] - at["archived"]).total_seconds()
            print(
                f"verify: {rate / 1e6:.0f} MB/s, {rate / yardstick:.2f} of one core's MD5 ({yardstick / 1e6:.0f} MB/s)"
            )
            for daemon in DAEMONS:
                status = Path(f"/proc/{int((rig.node.path / 'pids' / daemon).read_text())}/status").read_text()
                peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024
                print(f"{daemon}: {peak / 1e6:.0f} MB at its peak")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if sys.argv[1:] else "posix"))
