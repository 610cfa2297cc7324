"""Looking at sources, and asking for a run. With a `user`, other users' sources do not exist."""

from contextlib import suppress
from datetime import datetime
from uuid import UUID

from pydantic import BaseModel

from sda_common.database.connection import Database, Sql
from sda_common.errors import SdaError, printable
from sda_common.operations import action_log, jobs, workers
from sda_common.operations.jobs import Job, JobEntry
from sda_common.operations.lookup import NotFound
from sda_common.sources import valid_filter

_MOST_WAITING = 10
_SHOWN_FAILURES, _SHOWN_RUNS = 100, 10

_LIST = """
    SELECT name, username AS user, url, extract(epoch FROM every) AS every_seconds, sources.filter, enabled,
        last_run, last_run_at, last_success_at, failed_runs, coalesce(complaint, error) AS error,
        complaint IS NULL AS is_valid,
        EXISTS (SELECT FROM runs WHERE source = name AND finished_at IS NULL) AS running
    FROM sources LEFT JOIN runs ON job_id = last_run
    WHERE ($1::text IS NULL OR username = $1) AND name = coalesce($2, name) ORDER BY name
"""
_RECENT = f"""
    SELECT job_id FROM runs JOIN jobs ON id = job_id WHERE source = $1 AND username = $2
    ORDER BY created_at DESC LIMIT {_SHOWN_RUNS}
"""
_WAITING = "SELECT job_id, filter FROM runs WHERE source = $1 AND on_demand AND started_at IS NULL"
_CREATE = """
    WITH job AS (
        INSERT INTO jobs (username, actor, body, size, inspectors, fanned_out) VALUES ($2, $3, '', 0, '{}', true)
        RETURNING id
    )
    INSERT INTO runs (job_id, source, on_demand, filter) SELECT id, $1, $4, $5 FROM job RETURNING job_id
"""
_MANIFEST = "SELECT body FROM run_manifests JOIN manifests USING (sha256) WHERE job_id = $1 AND page = $2"


class SourceView(BaseModel):
    """`last_run`, `last_success_at` and `failed_runs` are of the scheduled runs alone."""

    name: str
    user: str | None
    url: str | None
    every_seconds: float | None
    filter: str | None
    enabled: bool
    is_valid: bool
    running: bool
    last_run: UUID | None
    last_run_at: datetime | None
    last_success_at: datetime | None
    failed_runs: int
    error: str | None

    @property
    def condition(self) -> str:
        words = {"invalid": not self.is_valid, "disabled": not self.enabled, "failing": self.failed_runs}
        return next((word for word, applies in words.items() if applies), "running" if self.running else "ok")


class SourceReport(SourceView):
    failures: list[JobEntry]
    """The first that its last scheduled run could not fetch."""
    runs: list[Job]


async def list_sources(database: Database, user: str | None = None) -> list[SourceView]:
    return [SourceView(**row) for row in await database.fetch(_LIST, user, None)]


async def get(database: Database, name: str, user: str | None) -> SourceView:
    for row in await database.fetch(_LIST, user, printable(name)):
        return SourceView(**row)
    raise NotFound(f"There is no source {name}.")


async def report(database: Database, name: str, user: str | None) -> SourceReport:
    source = await get(database, name, user)
    runs = []
    for (job_id,) in await database.fetch(_RECENT, name, source.user):
        with suppress(NotFound):  # it brought nothing, and the next has just ended
            runs.append(await jobs.get(database, job_id, user))
    failures = await jobs.entries(
        database, source.last_run, _SHOWN_FAILURES, 0, only_failed=True, for_uploader=bool(user)
    )
    return SourceReport(**dict(source), failures=[each for each in failures if not each.file_id], runs=runs)


async def request_run(database: Database, name: str, pattern: str | None, user: str | None, actor: str) -> Job:
    """Have the collector make a run that leaves the schedule alone. The same request is not queued twice."""
    source = await get(database, name, user)
    try:
        pattern = None if pattern is None else valid_filter(pattern)
    except ValueError as error:
        raise SdaError(f"The filter {error}.") from None
    if not (source.is_valid and source.enabled and source.user):
        raise SdaError(f"The source {name} is {source.condition}." + f" {source.error}" * (not source.is_valid))
    await require_a_collector(database)
    owner = source.user

    async def write(sql: Sql) -> UUID:
        waiting: dict[str | None, UUID] = {row["filter"]: row["job_id"] for row in await sql.fetch(_WAITING, name)}
        if pattern not in waiting and len(waiting) >= _MOST_WAITING:
            raise SdaError(f"{_MOST_WAITING} runs of {name} are waiting already.")
        await action_log.record(sql, actor, "run source", name)
        return waiting.get(pattern) or await create_run(sql, name, owner, actor, on_demand=True, pattern=pattern)

    return await jobs.get(database, await database.transact(write), user)


async def require_a_collector(database: Database) -> None:
    if not any(worker.daemon == "collector" for worker in await workers.live(database)):
        raise SdaError("No sda-collector is running.")


async def create_run(
    sql: Sql, name: str, user: str, actor: str, *, on_demand: bool, pattern: str | None = None
) -> UUID:
    job_id: UUID = await sql.fetchval(_CREATE, name, user, actor, on_demand, pattern)
    return job_id


async def manifest(database: Database, job_id: UUID, page: int, user: str | None) -> bytes:
    await jobs.get(database, job_id, user)
    body: bytes | None = await database.fetchval(_MANIFEST, job_id, page)
    if body is None:
        raise NotFound(f"The job has no manifest with a page {page}.")
    return body
