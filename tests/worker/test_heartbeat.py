"""What a daemon's heartbeat shows to operators."""

import asyncio

import pytest

from sda_common.reports import workers
from sda_common.worker.leases import Leases
from tests.harness.waiting import eventually

# While the test holds the lock, a report waits inside the server, as it can on a busy one.
DELAY_REPORTS = """
    CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_advisory_xact_lock(1);
        RETURN NEW;
    END $$;
    CREATE TRIGGER delay BEFORE INSERT ON workers FOR EACH ROW WHEN (NOT NEW.has_left) EXECUTE FUNCTION delay();
"""
WAITING = """
    SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def start_beating(workbench):
    daemon = workbench.new_daemon("verify")
    leases = Leases(daemon.database, daemon.settings, "verify", "verify@pod:1")
    return asyncio.create_task(leases.beat([], [], dict, dict))


async def stop(beating):
    beating.cancel()
    with pytest.raises(asyncio.CancelledError):
        await beating


@pytest.mark.parametrize("has_reported", [True, False])
async def test_a_report_that_arrives_late_does_not_bring_a_stopped_daemon_back(workbench, database, has_reported):
    await database.execute(DELAY_REPORTS)
    beating = start_beating(workbench) if has_reported else None
    if beating:
        await eventually(lambda: workers.live(database))

    async def stop_during_a_report(sql):
        await sql.execute("SELECT pg_advisory_xact_lock(1)")
        running = beating or start_beating(workbench)
        await eventually(lambda: database.fetchval(WAITING))
        await stop(running)

    await database.transact(stop_during_a_report)
    await database.execute("SELECT pg_advisory_xact_lock(1)")  # which is granted once the report has been committed

    assert await workers.live(database) == []


async def test_a_daemon_that_is_restarted_under_the_same_name_is_shown_with_its_new_start(workbench, database):
    starts = []
    for _ in range(2):
        beating = start_beating(workbench)
        [worker] = await eventually(lambda: workers.live(database))
        starts.append(worker.started_at)
        await stop(beating)

    assert starts[0] < starts[1]
