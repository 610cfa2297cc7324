"""The node that figures are taken from, and the ways to drive and watch it."""

import asyncio
import hashlib
import re
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import psutil

from sda.local.central import answer_to
from sda.local.node import LocalNode
from tests.harness.commands import run
from tests.harness.rig import rigged

# The listing interval is the daemon's default, not the local node's. Settling comes before any trigger, so it is
# never timed.
# Seeded files have no bodies, so they must not fall due for a check.
SETTINGS = {"SDA_FIXITY_INTERVAL_DAYS": "1000", "SDA_WATCH_INTERVAL_SECONDS": "5", "SDA_WATCH_SETTLE_SECONDS": "0"}


@asynccontextmanager
async def node(storage="posix", *, backup=False, with_minio=False, settings=None):
    """A node whose Central EGA answers files.verified at once."""
    with tempfile.TemporaryDirectory(prefix="sda-bench-") as folder:
        kinds = dict.fromkeys(["inbox", "archive", *["backup"] * backup], storage) | (
            {"catalog": "s3"} if with_minio else {}
        )
        async with rigged(Path(folder), LocalNode, storage=kinds, settings=SETTINGS | (settings or {})) as rig:

            def answer(message):
                if message.key == "files.verified":
                    rig.central.spawn(rig.central.send(answer_to(message.amqp.body).encode(), message.correlation_id))

            rig.central.listeners.append(answer)
            yield rig


@asynccontextmanager
async def awaiting(rig, key, count, user=None):
    """The block ends when Central EGA has had this message for `count` more files, of one user's or anybody's."""
    seen, done = set(), asyncio.get_running_loop().create_future()

    def listen(message):
        if message.key == key and user in (None, message["user"]):
            seen.add((message["user"], message["filepath"]))
        if not done.done() and (len(seen) == count or message.key == "files.error"):
            done.set_result(message)

    rig.central.listeners.append(listen)
    yield
    assert (last := await asyncio.wait_for(done, 1800)).key == key, last.body
    rig.central.listeners.remove(listen)


async def trigger(rig, user):
    """Trigger all of a user's announced files, and return the seconds until the last has completed."""
    announced = [message for message in rig.central.received_for(user) if message.body.get("operation") == "upload"]
    bodies, started = [answer_to(message.amqp.body).encode() for message in announced], time.perf_counter()
    async with awaiting(rig, "files.completed", len(bodies), user):
        for at in range(0, len(bodies), 100):
            await asyncio.gather(*map(rig.central.send, bodies[at : at + 100]))
    return time.perf_counter() - started


async def seconds(work):
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def command(rig, *words, **settings):
    """Run `sda` as a user does, from the start of its process."""
    result = await run("sda", *words, env=rig.node.env | settings)
    assert result.status in (0, 1), result.err
    return result


def process_of(rig, name):
    return psutil.Process(int((rig.node.path / "pids" / name).read_text()))


def cpu_seconds(rig):
    def used(process):
        return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))

    return {name: used(process_of(rig, name)) for name in rig.supervisor.running if name != "epmd"}


def peak_megabytes(rig, name):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process_of(rig, name).pid}/status").read_text())[1]) * 1024e-6


def hash_rate(kind):
    """One core's, in bytes a second."""
    block, digest, started = bytes(2**21), hashlib.new(kind), time.perf_counter()
    for _ in range(256):
        digest.update(block)
    return 2**29 / (time.perf_counter() - started)
