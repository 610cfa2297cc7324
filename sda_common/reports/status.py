"""The node at a glance."""

from datetime import datetime, timedelta
from uuid import UUID

from pydantic import BaseModel

from sda_common import pipeline
from sda_common.database.connection import Database
from sda_common.reports import broker_data, workers
from sda_common.reports.health import Health, health
from sda_common.reports.survey import Survey, with_the_database
from sda_common.reports.workers import Absence, Worker
from sda_common.states import State

IS_WORKED_ON = "renewed_at > now() - '5 seconds'::interval"

_STATES = """
    SELECT state, (SELECT coalesce(sum(files), 0) FROM tallies WHERE tallies.state = states.state) AS files,
        extract(epoch FROM now() - (SELECT min(state_since) FROM files WHERE files.state = states.state))
        AS oldest_seconds
    FROM unnest(enum_range(NULL::file_state)) AS states (state)
"""
# Small tasks are over before anybody could look at them, unless they have lasted until a heartbeat.
_RUNNING = f"""
    SELECT files.id, username AS user, filepath, state, worker, progress AS done, files.size,
        extract(epoch FROM renewed_at - started_at)::float AS seconds
    FROM tasks JOIN files ON files.id = file_id
    WHERE lease IS NOT NULL AND kind = ANY($1) AND {IS_WORKED_ON} AND (is_large OR renewed_at > started_at)
    ORDER BY started_at
"""
# A message that the broker refuses is due anew each time.
_MESSAGES = """
    SELECT (SELECT count(*) FROM tasks WHERE status = 'dead') AS dead_letters,
        (SELECT max(received_at) FROM journal) AS last_heard_from_central,
        (SELECT greatest(0, extract(epoch FROM now() - min(
            CASE error_code WHEN 'outage' THEN created_at ELSE due_at END
        ))) FROM tasks WHERE status = 'open' AND kind = ANY($1)) AS outbox_lag_seconds
"""
_UNNOTIFIED = """
    SELECT name AS subscriber, count(event_id) AS waiting, trouble
    FROM subscribers LEFT JOIN notifications ON subscriber = name
    WHERE trouble IS NOT NULL GROUP BY name ORDER BY name
"""
_THROUGHPUT = """
    SELECT start, files, bytes FROM generate_series(
        date_bin($1, now(), 'epoch') - $1 * ($2 - 1), date_bin($1, now(), 'epoch'), $1
    ) AS start, LATERAL (
        SELECT count(*) AS files, coalesce(sum(size), 0) AS bytes FROM files
        WHERE state = 'ready' AND state_since >= start AND state_since < start + $1
    ) AS totals ORDER BY start
"""


class StateCount(BaseModel):
    state: State
    files: int
    oldest_seconds: float | None


class Unnotified(BaseModel):
    """A subscriber that the last try did not reach."""

    subscriber: str
    waiting: int
    trouble: str


class RunningTask(BaseModel):
    id: UUID
    user: str
    filepath: str
    state: State
    worker: str
    done: int
    size: int | None
    bytes_per_second: float | None
    seconds_left: float | None


class Status(Survey):
    states: list[StateCount]
    workers: list[Worker]
    absent: list[Absence]
    unnotified: list[Unnotified]
    jobs: list[RunningTask]
    archive: Health
    dead_letters: int
    outbox_lag_seconds: float
    last_heard_from_central: datetime | None
    broker_lost_since: datetime | None
    """If the broker has lost its data, the time from which Central EGA may have to send its messages again."""


class Period(BaseModel):
    start: datetime
    files: int
    bytes: int


async def status(database: Database, broker: Survey) -> Status:
    [messages] = await database.fetch(_MESSAGES, pipeline.kinds_in(pipeline.TO_CENTRAL))
    live = await workers.live(database)
    return Status(
        **dict(await with_the_database(database, broker)),
        **messages,
        states=[StateCount(**row) for row in await database.fetch(_STATES)],
        workers=live,
        absent=await workers.absent(database, live),
        unnotified=await unnotified(database),
        jobs=await running_tasks(database),
        archive=await health(database),
        broker_lost_since=await broker_data.lost_since(database),
    )


async def unnotified(database: Database) -> list[Unnotified]:
    return [Unnotified(**row) for row in await database.fetch(_UNNOTIFIED)]


async def running_tasks(database: Database) -> list[RunningTask]:
    found = []
    for row in await database.fetch(_RUNNING, [kind.name for kind in pipeline.KINDS.values() if kind.state]):
        rate = row["done"] / row["seconds"] if row["seconds"] else None
        left = max(row["size"] - row["done"], 0) / rate if rate and row["size"] else None
        found.append(RunningTask(**row, bytes_per_second=rate, seconds_left=left))
    return found


async def throughput(database: Database, period: timedelta, count: int) -> list[Period]:
    """The files that became ready in each of the last `count` periods."""
    return [Period(**row) for row in await database.fetch(_THROUGHPUT, period, count)]
