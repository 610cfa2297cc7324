"""What a worker has to record although it has lost its task."""

import asyncio

import pytest

from sda_common.errors import LeaseLost
from sda_common.files import changes
from tests.harness.waiting import eventually
from tests.worker.test_tasks import Gate, handled, pool_of, submitted

_END_SESSIONS = """
    SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = 'sda_ingest'
"""


async def limit_connections(database, limit):
    name = await database.fetchval("SELECT current_database()")
    await database.execute(f"ALTER DATABASE {name} CONNECTION LIMIT {limit}")
    return name


@pytest.mark.parametrize("is_stopped", [False, True])
async def test_what_it_has_left_behind_is_recorded_after_an_outage_unless_it_is_stopped(
    workbench, postgres, is_stopped
):
    async def write_and_lose(task):
        task.if_lost += changes.note(task.file.id, "handled")
        raise LeaseLost

    await submitted(workbench)
    worker = pool_of(workbench, gate := Gate(write_and_lose)).workers[0]
    [task] = await worker.start_batch()
    running = worker.running[task]
    name = await limit_connections(workbench.database, 0)
    await workbench.database.execute(_END_SESSIONS)

    log = postgres.folder / "logs/postgres.log"
    gate.open.set()
    await eventually(lambda: running.done() or log.read_text().count(f'too many connections for database "{name}"') > 1)
    if is_stopped:
        running.cancel()
        await asyncio.wait([running])
    await limit_connections(workbench.database, -1)
    await worker.until_idle()

    assert await handled(workbench) == (0 if is_stopped else 1)
