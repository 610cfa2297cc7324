"""Asking the collector for a run of a source."""

from uuid import UUID

from sda_common.actions import action_log
from sda_common.database.connection import Database, Sql
from sda_common.errors import SdaError
from sda_common.reports import jobs, sources, workers
from sda_common.reports.jobs import Job
from sda_common.sources import valid_filter

_MOST_WAITING = 10

_WAITING = "SELECT job_id, filter FROM runs WHERE source = $1 AND on_demand AND started_at IS NULL"
_CREATE = """
    WITH job AS (
        INSERT INTO jobs (username, actor, body, size, inspectors, fanned_out) VALUES ($2, $3, '', 0, '{}', true)
        RETURNING id
    )
    INSERT INTO runs (job_id, source, on_demand, filter) SELECT id, $1, $4, $5 FROM job RETURNING job_id
"""


async def request_run(database: Database, name: str, pattern: str | None, user: str | None, actor: str) -> Job:
    """Have the collector make a run that leaves the schedule alone. The same request is not queued twice."""
    source = await sources.get(database, name, user)
    try:
        pattern = None if pattern is None else valid_filter(pattern)
    except ValueError as error:
        raise SdaError(f"The filter {error}.") from None
    if not (source.is_valid and source.enabled and source.user):
        raise SdaError(f"The source {name} is {source.condition}." + f" {source.error}" * (not source.is_valid))
    await workers.require_running(database, "collector")
    owner = source.user

    async def write(sql: Sql) -> UUID:
        waiting: dict[str | None, UUID] = {row["filter"]: row["job_id"] for row in await sql.fetch(_WAITING, name)}
        if pattern not in waiting and len(waiting) >= _MOST_WAITING:
            raise SdaError(f"{_MOST_WAITING} runs of {name} are waiting already.")
        await action_log.record(sql, actor, "run source", name)
        return waiting.get(pattern) or await create_run(sql, name, owner, actor, on_demand=True, pattern=pattern)

    return await jobs.get(database, await database.transact(write), user)


async def create_run(
    sql: Sql, name: str, user: str, actor: str, *, on_demand: bool, pattern: str | None = None
) -> UUID:
    job_id: UUID = await sql.fetchval(_CREATE, name, user, actor, on_demand, pattern)
    return job_id
