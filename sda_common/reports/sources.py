"""Looking at sources. With a `user`, other users' sources do not exist."""

from contextlib import suppress
from datetime import datetime
from uuid import UUID

from pydantic import BaseModel

from sda_common.database.connection import Database
from sda_common.errors import printable
from sda_common.reports import jobs
from sda_common.reports.jobs import Job, JobEntry
from sda_common.reports.lookup import NotFound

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


async def manifest(database: Database, job_id: UUID, page: int, user: str | None) -> bytes:
    await jobs.get(database, job_id, user)
    body: bytes | None = await database.fetchval(_MANIFEST, job_id, page)
    if body is None:
        raise NotFound(f"The job has no manifest with a page {page}.")
    return body
