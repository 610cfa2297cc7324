"""Jobs: submissions that the node has taken, and how far their files have come."""

from collections import Counter
from datetime import datetime
from typing import Any
from uuid import UUID

from asyncpg import Record
from pydantic import BaseModel

from sda_common.central.messages import is_path
from sda_common.database.connection import Database
from sda_common.errors import is_storable
from sda_common.findings import Finding, findings_in
from sda_common.reports import statuses
from sda_common.reports.lookup import NotFound, hiding_node_problems
from sda_common.reports.search import holding
from sda_common.reports.statuses import Status, Turn
from sda_common.standalone import IS_STANDALONE
from sda_common.submissions import Submission, Submitted

_STAGE = """coalesce(
    files.state::text,
    CASE WHEN is_pending THEN 'pending' WHEN entries.error_code IS NULL THEN 'unpacked' ELSE 'refused' END
)"""
# An upload has a reason before its trigger if the early look at its header has found it wanting.
_HAS_FAILED = f"""(
    entries.error_code IS NOT NULL OR files.state IN ('rejected', 'failed', 'cancelled')
    OR files.state = 'uploaded' AND (files.error_code IS NOT NULL OR {statuses.MISMATCH} IS NOT NULL)
) IS TRUE"""
_STATUS = f"""CASE
    WHEN entries.file_id IS NOT NULL THEN {statuses.STATUS}
    WHEN entries.error_code IS NOT NULL
        AND EXISTS (SELECT FROM files AS later WHERE later.inbox_path = entries.inbox_path AND created_at > settled_at)
        THEN 'replaced'
    ELSE {_STAGE}
END"""
_HEADER_OPENS = "(upload_key_id IS NOT NULL OR body_sha256 IS NOT NULL)"
_IS_UNCHECKED = f"""CASE
    WHEN is_pending THEN true
    WHEN {_HEADER_OPENS} OR {_HAS_FAILED} THEN false
    ELSE files.state = 'submitted' OR {statuses.AWAITS_PRECHECK}
END"""
_OF_JOB = "FROM job_entries AS entries LEFT JOIN files ON files.id = file_id WHERE job_id = $1"

_SELECT = f"""
    SELECT id, created_at, username AS user, actor, inspectors, size, fanned_out, {IS_STANDALONE} AS is_standalone, (
        SELECT to_jsonb(runs)
            || jsonb_build_object('manifest_pages', (SELECT count(*) FROM run_manifests WHERE job_id = id))
        FROM runs WHERE job_id = id
    ) AS run FROM jobs
    WHERE username = coalesce($1, username)
"""
_ONE = f"{_SELECT} AND id = $2"
_LIST = f"{_SELECT} ORDER BY created_at DESC LIMIT $2 OFFSET $3"
_COUNTS = f"""
    SELECT {_STAGE} AS stage, {_STATUS} AS status, count(*) AS files, count(*) FILTER (WHERE {_HAS_FAILED}) AS failed,
        count(*) FILTER (WHERE {_IS_UNCHECKED}) AS unchecked, max(greatest(settled_at, state_since)) AS changed_at
    {_OF_JOB} GROUP BY 1, 2
"""
_ENTRIES = f"""
    SELECT entries.filepath, {_STAGE} AS stage, {_STATUS} AS status, file_id, accession_id, findings,
        {statuses.NEWER} AS newer_upload, {statuses.MISMATCH} AS mismatch, {IS_STANDALONE} AS is_standalone,
        coalesce(entries.error_code, files.error_code) AS error_code, coalesce(entries.reason, files.reason) AS reason,
        {_HEADER_OPENS} AS header_opens
    {_OF_JOB} AND ({_HAS_FAILED} OR NOT $2) AND ($3::text IS NULL OR entries.filepath ~* $3)
    ORDER BY entries.id LIMIT $4 OFFSET $5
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
    statuses: dict[str, int]
    """The same by the status that people are shown."""
    failed: int
    unchecked: int
    """How many have yet to have their checksums compared, or their headers opened."""
    done: bool
    """Every entry is ready, is unpacked, or has failed."""
    finished_at: datetime | None
    summary: str
    """Whether it has finished, or whom it waits for."""


class JobEntry(BaseModel):
    filepath: str
    stage: str
    status: str
    turn: Turn | None
    summary: str
    header_opens: bool
    """Whether the node has shown that one of its keys opens the header."""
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
    database: Database,
    job_id: UUID,
    user: str | None,
    limit: int | None,
    offset: int,
    *,
    only_failed: bool = False,
    path: str | None = None,
) -> JobReport:
    """`path` is text that the listed files' paths hold, in any letter case."""
    job = await get(database, job_id, user)
    files = await entries(database, job_id, limit, offset, only_failed=only_failed, for_uploader=bool(user), path=path)
    return JobReport(**dict(job), files=files)


async def entries(
    database: Database,
    job_id: UUID | None,
    limit: int | None,
    offset: int,
    *,
    only_failed: bool,
    for_uploader: bool,
    path: str | None = None,
) -> list[JobEntry]:
    def entry(row: Record) -> JobEntry:
        fields: dict[str, Any] = dict(row, findings=findings_in(row["findings"]))
        fields |= hiding_node_problems(row["error_code"]) if for_uploader else {}
        return JobEntry(**fields | statuses.described(fields, fields["reason"]))

    if not is_storable(path or ""):
        return []
    return [entry(row) for row in await database.fetch(_ENTRIES, job_id, only_failed, holding(path), limit, offset)]


async def failed(database: Database, job_id: UUID, user: str | None) -> Submission:
    """The failed entries, as a submission. Its list may be empty."""
    job = await get(database, job_id, user)
    files = [Submitted(**row) for row in await database.fetch(_FAILED, job_id) if is_path(row["filepath"])]
    return Submission.model_construct(user=job.user, files=files, inspectors=job.inspectors)


async def _with_counts(database: Database, job: Record) -> Job:
    counts = await database.fetch(_COUNTS, job["id"]) if job["fanned_out"] else []
    pending = {} if job["fanned_out"] else {"pending": job["size"]}
    stages, by_status = Counter(pending), Counter(pending)
    for row in counts:
        stages[row["stage"]] += row["files"]
        by_status[row["status"]] += row["files"]
    failures = sum(row["failed"] for row in counts)
    run = SourceRun.model_validate_json(job["run"]) if job["run"] else None
    done = failures + stages["ready"] + stages["unpacked"] == stages.total() and not (run and not run.finished_at)
    times = [job["created_at"], run.finished_at if run else None, *(row["changed_at"] for row in counts)]
    finished_at = max(filter(None, times)) if done else None
    return Job(
        **dict(job, run=run),
        stages=stages,
        statuses={each.word: by_status[each.word] for each in Status if by_status[each.word]},
        failed=failures,
        unchecked=sum(row["unchecked"] for row in counts) + sum(pending.values()),
        done=done,
        finished_at=finished_at,
        summary=_summary(finished_at, by_status, failures, job["is_standalone"]),
    )


def _summary(finished_at: datetime | None, by_status: Counter[str], failures: int, is_standalone: bool) -> str:
    if finished_at:
        return f"Finished at {finished_at:%Y-%m-%d %H:%M:%S} UTC: {by_status['ready']:,} ready, {failures:,} failed."
    to_be_submitted = "for an operator to have them ingested" if is_standalone else "to be submitted at Central EGA"
    waiting = {
        "for the node": sum(by_status[each.word] for each in Status if each.turn == Turn.NODE),
        to_be_submitted: by_status["uploaded"],
        "for their accession IDs": by_status["verified"],
    }
    return "Not finished." + "".join(f" Files that wait {why}: {count:,}." for why, count in waiting.items() if count)
