"""Jobs: submissions that the node has taken, and how far their files have come."""

from datetime import datetime
from uuid import UUID

from asyncpg import Record
from pydantic import BaseModel

from sda_common.central.messages import is_path
from sda_common.database.connection import Database
from sda_common.findings import Finding, findings_in
from sda_common.reports.lookup import NotFound, hiding_node_problems
from sda_common.submissions import Submission, Submitted

_STAGE = """coalesce(
    files.state::text,
    CASE WHEN is_pending THEN 'pending' WHEN entries.error_code IS NULL THEN 'unpacked' ELSE 'refused' END
)"""
# An upload has a reason before its trigger if the early look at its header has found it wanting.
_HAS_FAILED = """(
    entries.error_code IS NOT NULL OR files.state IN ('rejected', 'failed', 'cancelled')
    OR files.state = 'uploaded' AND files.error_code IS NOT NULL
) IS TRUE"""
_OF_JOB = "FROM job_entries AS entries LEFT JOIN files ON files.id = file_id WHERE job_id = $1"

_SELECT = """
    SELECT id, created_at, username AS user, actor, inspectors, size, fanned_out, (
        SELECT to_jsonb(runs)
            || jsonb_build_object('manifest_pages', (SELECT count(*) FROM run_manifests WHERE job_id = id))
        FROM runs WHERE job_id = id
    ) AS run FROM jobs
    WHERE username = coalesce($1, username)
"""
_ONE = f"{_SELECT} AND id = $2"
_LIST = f"{_SELECT} ORDER BY created_at DESC LIMIT $2 OFFSET $3"
_COUNTS = (
    f"SELECT {_STAGE} AS stage, count(*) AS files, count(*) FILTER (WHERE {_HAS_FAILED}) AS failed {_OF_JOB} GROUP BY 1"
)
_ENTRIES = f"""
    SELECT entries.filepath, {_STAGE} AS stage, file_id, accession_id, findings, state,
        coalesce(entries.error_code, files.error_code) AS error_code, coalesce(entries.reason, files.reason) AS reason
    {_OF_JOB} AND ({_HAS_FAILED} OR NOT $2) ORDER BY entries.id LIMIT $3 OFFSET $4
"""
# A file that arrived as it was meant to, and failed later, has to be made again. So its checksums are left out.
_FAILED = f"""
    SELECT entries.filepath, CASE WHEN file_id IS NULL THEN sha256 END AS sha256,
        CASE WHEN file_id IS NULL THEN md5 END AS md5
    {_OF_JOB} AND {_HAS_FAILED} ORDER BY entries.id
"""


class SourceRun(BaseModel):
    source: str
    on_demand: bool
    filter: str | None
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None
    wanted: int
    """How many files it has set out to fetch."""
    tried: int
    still_changing: int
    """How many of those wait for a later run."""
    bytes: int
    manifest_pages: int


class Job(BaseModel):
    id: UUID
    created_at: datetime
    user: str
    actor: str
    inspectors: list[str]
    run: SourceRun | None
    """If it is a run of the collector."""
    stages: dict[str, int]
    """How many entries are `pending`, `refused`, `unpacked`, or in each state of a file."""
    failed: int
    done: bool
    """Every entry is ready, is unpacked, or has failed."""


class JobEntry(BaseModel):
    filepath: str
    stage: str
    file_id: UUID | None
    accession_id: str | None
    error_code: str | None
    reason: str | None
    findings: list[Finding]


class JobReport(Job):
    files: list[JobEntry]


async def get(database: Database, job_id: UUID, user: str | None) -> Job:
    """With a user, other users' jobs do not exist. That holds for every function here."""
    for row in await database.fetch(_ONE, user, job_id):
        return await _with_counts(database, row)
    raise NotFound(f"There is no job {job_id}.")


async def list_jobs(database: Database, user: str | None, limit: int, offset: int) -> list[Job]:
    return [await _with_counts(database, row) for row in await database.fetch(_LIST, user, limit, offset)]


async def report(
    database: Database, job_id: UUID, user: str | None, limit: int | None, offset: int, *, only_failed: bool = False
) -> JobReport:
    job = await get(database, job_id, user)
    return JobReport(
        **dict(job),
        files=await entries(database, job_id, limit, offset, only_failed=only_failed, for_uploader=bool(user)),
    )


async def entries(
    database: Database, job_id: UUID | None, limit: int | None, offset: int, *, only_failed: bool, for_uploader: bool
) -> list[JobEntry]:
    def entry(row: Record) -> JobEntry:
        hidden = hiding_node_problems(row["error_code"]) if for_uploader else {}
        return JobEntry(**dict(row, findings=findings_in(row["findings"]), **hidden))

    return [entry(row) for row in await database.fetch(_ENTRIES, job_id, only_failed, limit, offset)]


async def failed(database: Database, job_id: UUID, user: str | None) -> Submission:
    """The failed entries, as a submission. Its list may be empty."""
    job = await get(database, job_id, user)
    files = [Submitted(**row) for row in await database.fetch(_FAILED, job_id) if is_path(row["filepath"])]
    return Submission.model_construct(user=job.user, files=files, inspectors=job.inspectors)


async def _with_counts(database: Database, job: Record) -> Job:
    counts = await database.fetch(_COUNTS, job["id"]) if job["fanned_out"] else []
    stages = {row["stage"]: row["files"] for row in counts} if job["fanned_out"] else {"pending": job["size"]}
    failures = sum(row["failed"] for row in counts)
    ended = failures + stages.get("ready", 0) + stages.get("unpacked", 0)
    run = job["run"] and SourceRun.model_validate_json(job["run"])
    done = ended == sum(stages.values()) and not (run and not run.finished_at)
    return Job(**dict(job, run=run), stages=stages, failed=failures, done=done)
