"""The node at a glance."""

from datetime import datetime, timedelta
from uuid import UUID

from pydantic import BaseModel

from sda_common.database.connection import Database
from sda_common.operations import broker_loss, workers
from sda_common.operations.health import Health, health
from sda_common.operations.survey import Survey
from sda_common.operations.workers import Absence, Worker
from sda_common.states import State

IS_WORKED_ON = "claim_renewed > now() - '5 seconds'::interval"

_STATES = """
    SELECT state, (SELECT coalesce(sum(files), 0) FROM tallies WHERE tallies.state = states.state) AS files,
        extract(epoch FROM now() - (SELECT min(state_since) FROM files WHERE files.state = states.state))
        AS oldest_seconds
    FROM unnest(enum_range(NULL::file_state)) AS states (state)
"""
_JOBS = f"""
    SELECT id, username AS user, filepath, state, claim_worker AS worker, claim_progress AS done, size,
        extract(epoch FROM claim_renewed - claim_started)::float AS seconds
    FROM files WHERE state IN ('submitted', 'archived', 'verified') AND {IS_WORKED_ON}
    ORDER BY claim_started
"""
_MESSAGES = """
    SELECT (SELECT count(*) FROM outbox WHERE status = 'dead') AS dead_letters,
        (SELECT max(received_at) FROM journal) AS last_heard_from_central,
        -- A message that the broker refuses is due anew each time.
        (SELECT greatest(0, extract(epoch FROM now() - min(
            CASE error_code WHEN 'unpublished' THEN created_at ELSE due_at END
        ))) FROM outbox WHERE status = 'unsent') AS outbox_lag_seconds
"""
_UNNOTIFIED = """
    SELECT name AS subscriber, count(*) AS waiting, trouble FROM subscribers JOIN notifications ON subscriber = name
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


class Job(BaseModel):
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
    jobs: list[Job]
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
    [messages], live = await database.fetch(_MESSAGES), await workers.live(database)
    return Status(
        **dict(broker),
        **messages,
        states=[StateCount(**row) for row in await database.fetch(_STATES)],
        workers=live,
        absent=workers.absent(live),
        unnotified=await unnotified(database),
        jobs=await jobs(database),
        archive=await health(database),
        broker_lost_since=await broker_loss.lost_since(database),
    )


async def unnotified(database: Database) -> list[Unnotified]:
    return [Unnotified(**row) for row in await database.fetch(_UNNOTIFIED)]


async def jobs(database: Database) -> list[Job]:
    found = []
    for row in await database.fetch(_JOBS):
        rate = row["done"] / row["seconds"] if row["seconds"] else None
        left = max(row["size"] - row["done"], 0) / rate if rate and row["size"] else None
        found.append(Job(**row, bytes_per_second=rate, seconds_left=left))
    return found


async def throughput(database: Database, period: timedelta, count: int) -> list[Period]:
    """The files that became ready in each of the last `count` periods."""
    return [Period(**row) for row in await database.fetch(_THROUGHPUT, period, count)]
