"""The schedule in the database: the sources, and each run's beginning and end."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from sda_common.actions import source_runs
from sda_common.concurrency import in_thread
from sda_common.database.connection import Database, Sql
from sda_common.database.locks import Lock
from sda_common.errors import printable
from sda_common.sources import Source
from sda_common.storage.base import Missing, Storage

_SAVE = """
    INSERT INTO sources (name, username, url, every, filter, enabled) VALUES ($1, $2, $3, $4, $5, $6)
    ON CONFLICT (name) DO UPDATE SET (username, url, every, filter, enabled, complaint) = ($2, $3, $4, $5, $6, NULL)
"""
_COMPLAIN = """
    INSERT INTO sources (name, enabled, complaint) VALUES ($1, true, $2) ON CONFLICT (name) DO UPDATE SET complaint = $2
"""
_DROP_OTHERS = "DELETE FROM sources WHERE name <> ALL($1)"
_IS_DUE = "enabled AND complaint IS NULL AND coalesce(last_run_at, '-infinity') + every <= now()"
_WITH_WORK = f"""
    SELECT name FROM sources WHERE {_IS_DUE}
    UNION SELECT source FROM runs WHERE finished_at IS NULL UNION SELECT source FROM begun_fetches
"""
_BEGUN = "SELECT inbox_path FROM begun_fetches WHERE source = $1"
_SWEPT = "DELETE FROM begun_fetches WHERE source = $1 AND inbox_path = $2"
_DUE_FOR = f"SELECT username FROM sources WHERE name = $1 AND {_IS_DUE}"
# One that has been started already has lost its replica. What failed then is tried again, and the counts begin anew.
_START = """
    WITH started AS (
        UPDATE runs SET started_at = now(), starts = starts + 1, (wanted, tried, still_changing, bytes) = (0, 0, 0, 0)
        FROM jobs WHERE id = job_id AND job_id = (
            SELECT job_id FROM runs JOIN jobs ON id = job_id WHERE source = $1 AND finished_at IS NULL
            ORDER BY created_at LIMIT 1
        ) RETURNING job_id, username, on_demand, filter, starts
    ), forgotten AS (
        DELETE FROM job_entries WHERE job_id = (SELECT job_id FROM started) AND inbox_path IS NULL
    )
    TABLE started
"""
_FINISH = """
    UPDATE runs SET finished_at = now(), error = $2 WHERE job_id = $1
    RETURNING error IS NULL AND NOT EXISTS (SELECT FROM job_entries WHERE job_id = $1 AND inbox_path IS NULL)
"""
_LAST = """
    UPDATE sources SET last_run_at = now() WHERE name = $1
    RETURNING last_run, EXISTS (SELECT FROM job_entries WHERE job_id = last_run AND inbox_path IS NULL)
"""
_REMEMBER = """
    UPDATE sources SET last_run = $2, failed_runs = CASE WHEN $3 THEN 0 ELSE failed_runs + 1 END,
        last_success_at = CASE WHEN $3 THEN now() ELSE last_success_at END
    WHERE name = $1
"""
_MANIFESTS_OF = "SELECT ARRAY(SELECT sha256 FROM run_manifests WHERE job_id = $1)"
_FORGET_IF_FRUITLESS = """
    DELETE FROM jobs WHERE id = $1 AND NOT EXISTS (SELECT FROM job_entries WHERE job_id = $1 AND inbox_path IS NOT NULL)
"""
_FORGET_MANIFESTS = """
    DELETE FROM manifests WHERE sha256 IN (SELECT sha256 FROM manifests WHERE sha256 = ANY($1) FOR UPDATE SKIP LOCKED)
    AND NOT EXISTS (SELECT FROM run_manifests WHERE sha256 = manifests.sha256)
"""


@dataclass(frozen=True)
class Started:
    job_id: UUID
    username: str
    on_demand: bool
    filter: str | None
    starts: int


async def save_sources(database: Database, given: Mapping[str, Source | str]) -> None:
    """Make the database say what the sources file says."""

    async def write(sql: Sql) -> None:
        await sql.execute(_DROP_OTHERS, list(given))
        for name, source in given.items():
            if isinstance(source, str):
                await sql.execute(_COMPLAIN, name, printable(source))
            else:  # a query string may hold a token
                url = printable(source.url.partition("?")[0])
                await sql.execute(_SAVE, name, source.user, url, source.every, source.filter, source.enabled)

    await database.transact(write, Lock.SOURCES.statement)


async def sources_with_work(database: Database) -> list[str]:
    return [name for (name,) in await database.fetch(_WITH_WORK)]


async def remove_leftovers(database: Database, inbox: Storage, name: str) -> None:
    """Remove the partial files of the source's fetches that did not end well. Call it under the source's lease."""
    for (key,) in await database.fetch(_BEGUN, name):
        with suppress(Missing):  # a name that the inbox cannot hold
            await in_thread(inbox.abort_writes, key)
        await database.execute(_SWEPT, name, key)


async def start(sql: Sql, name: str, *, may_schedule: bool) -> Started | None:
    """The oldest run that is not finished, or else a new one if the source is due."""
    row = await sql.fetchrow(_START, name)
    if not row and may_schedule and (user := await sql.fetchval(_DUE_FOR, name)):
        await source_runs.create_run(sql, name, user, "the schedule", on_demand=False)
        row = await sql.fetchrow(_START, name)
    return Started(**row) if row else None


async def finish(sql: Sql, name: str, run: Started, error: str | None, *, has_looked: bool) -> None:
    succeeded = await sql.fetchval(_FINISH, run.job_id, error)
    for before, had_failures in () if run.on_demand else await sql.fetch(_LAST, name):
        if had_failures and not has_looked:  # an empty queue does not show that they are mended
            await _forget_if_fruitless(sql, run.job_id)
        elif before != run.job_id:
            await sql.execute(_REMEMBER, name, run.job_id, succeeded)
            await _forget_if_fruitless(sql, before)


async def _forget_if_fruitless(sql: Sql, job_id: UUID | None) -> None:
    """Most scheduled runs bring nothing, and of those only the last is worth keeping."""
    manifests = await sql.fetchval(_MANIFESTS_OF, job_id)
    await sql.execute(_FORGET_IF_FRUITLESS, job_id)
    await sql.execute(_FORGET_MANIFESTS, manifests)
