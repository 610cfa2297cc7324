"""Many files of 1 KiB."""

import asyncio
import os
from functools import partial

from benchmarks.bench import awaiting, cpu_seconds, node, trigger
from benchmarks.figures import Figure
from tests.harness.uploads import encrypt
from tests.harness.waiting import eventually

RATE = Figure("2,000 files of 1 KiB, trigger to completed", "files/s")
LATENCY = Figure("One small file on an idle node (nine runs)", "ms", at_most=100)
BESIDE = Figure("One small file just behind another user's 2,000", yardstick="The time for those")
GROWTH = Figure("The time for 20,000 files", yardstick="That for 2,000", at_most=11)

_ALL_JOURNALLED = "SELECT count(*) = 2000 FROM journal WHERE type = 'ingest' AND inbox_path LIKE $1"


async def drop(rig, counts):
    """Put files in each user's folder, and wait for their announcements."""
    async with awaiting(rig, "files.inbox", sum(counts.values())):
        for user, count in counts.items():
            (folder := rig.node.path / "inbox" / user).mkdir()
            for number in range(count):
                (folder / f"{number}.c4gh").write_bytes(encrypt(os.urandom(1024), rig.public_key))
                await asyncio.sleep(0)
    await asyncio.to_thread(os.sync)


async def seconds_for(rig, user, count):
    await drop(rig, {user: count})
    return await trigger(rig, user)


async def rate_and_latency(bench):
    async with node() as rig:
        await drop(rig, {f"run{run}": 2000 for run in bench.runs} | {f"alone{run}": 1 for run in range(9)})
        for run in bench.runs:
            before = cpu_seconds(rig)
            bench.record(RATE, 2000 / await trigger(rig, f"run{run}"))
            bench.record_cpu("ms per small file", before, cpu_seconds(rig), 2000 / 1000)
        for run in range(9):
            await asyncio.sleep(1)
            bench.record(LATENCY, 1000 * await trigger(rig, f"alone{run}"))
        for run in bench.runs:
            await drop(rig, {f"many{run}": 2000, f"one{run}": 1})
            many = asyncio.create_task(trigger(rig, f"many{run}"))
            await eventually(partial(rig.database.fetchval, _ALL_JOURNALLED, f"many{run}/%"))
            bench.record(BESIDE, await trigger(rig, f"one{run}") / await many)


async def growth(bench):
    for _ in bench.runs:
        async with node() as rig:
            few, many = await seconds_for(rig, "few", 2000), await seconds_for(rig, "many", 20_000)
            bench.record(GROWTH, many / few)
