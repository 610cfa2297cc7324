"""What a node costs while nothing happens."""

import asyncio
import time

from benchmarks.bench import cpu_seconds, node
from benchmarks.figures import Figure
from sda_common.pipeline import DAEMONS

IDLE_SECONDS = 10


async def idle_and_scanning(bench):
    async with node() as rig:
        await asyncio.sleep(3)
        for _ in bench.runs:
            before = cpu_seconds(rig)
            await asyncio.sleep(IDLE_SECONDS)
            after = cpu_seconds(rig)
            bench.record_cpu("% of a core, idle", before, after, IDLE_SECONDS / 100)
            used = sum(after[daemon] - before[daemon] for daemon in DAEMONS)
            bench.record(Figure("All daemons together, idle", "% of a core"), 100 * used / IDLE_SECONDS)

        await rig.supervisor.stop("inbox")
        for user in range(100):
            (folder := rig.node.path / "inbox" / f"user{user}").mkdir()
            for number in range(1000):
                (folder / f"{number}.c4gh").touch()
        for _ in bench.runs:
            started = time.thread_time()
            assert len(rig.inbox.scan().entries) == 100_000
            bench.record(Figure("One listing of an inbox of 100,000 files", "CPU s"), time.thread_time() - started)
