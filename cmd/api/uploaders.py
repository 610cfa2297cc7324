"""The part of the JSON API that a submitter may use. To a submitter, nothing of any other user exists."""

import asyncio
import io
from contextlib import nullcontext
from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response

from api import access
from api.node import TheNode
from api.routes import Limit, Offset
from sda_common.actions import source_runs
from sda_common.actions.submit import submit_job
from sda_common.actions.tokens import Token
from sda_common.json_limits import StrictModel
from sda_common.reports import diagnosis, inboxes, jobs, sources
from sda_common.reports.lookup import Filter, ListedFile
from sda_common.submissions import Submission

router = APIRouter(prefix="/api")

Anybody = Annotated[Token, Depends(access.anybody)]
Submitter = Annotated[Token, Depends(access.submitter)]

JOBS = "/api/jobs"
_LARGE_SUBMISSION, _SECONDS_TO_SEND = 2**18, 300
_one_large_submission = asyncio.Lock()  # two at once could take more memory than the pod has
_SCHEMA = Submission.model_json_schema()
_SCHEMA["properties"]["files"]["items"] = _SCHEMA.pop("$defs")["Submitted"]


@router.get("/files")
async def list_files(
    node: TheNode, token: Anybody, wanted: Annotated[Filter, Depends()], limit: Limit = 100, offset: Offset = 0
) -> list[ListedFile]:
    return await node.files(token, wanted, limit, offset)


@router.get("/unfinished")
async def list_unfinished(
    node: TheNode, token: Anybody, wanted: Annotated[Filter, Depends()], limit: Limit = 100, offset: Offset = 0
) -> list[inboxes.UnfinishedUpload]:
    """Uploads of which only a part has arrived."""
    return await node.unfinished(token, wanted, limit, offset)


@router.get("/files/{reference:path}")
async def show_file(node: TheNode, token: Anybody, reference: str) -> diagnosis.FileReport:
    """The reference is a UUID, an accession ID, a correlation ID or USER/PATH. A submitter may leave out USER/."""
    return await node.report(token, reference)


@router.post(
    "/jobs", status_code=202, openapi_extra={"requestBody": {"content": {"application/json": {"schema": _SCHEMA}}}}
)
async def submit(
    node: TheNode,
    token: Submitter,
    request: Request,
    response: Response,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> jobs.Job:
    """Submit files that are in the inbox. The same submission with the same key gives the same job."""
    is_large = int(request.headers.get("content-length", 0)) > _LARGE_SUBMISSION
    async with _one_large_submission if is_large else nullcontext():
        body = await _body_of(request)
        named_user, size, inspectors = await asyncio.to_thread(_essentials_of, body)
        if not (user := named_user or token.user):
            raise HTTPException(422, "An operator's submission has to name its user.")
        if token.user not in (None, user):
            raise HTTPException(403, f"This token can submit only for {token.user}.")
        job = await submit_job(node.database, user, body, size, inspectors, idempotency_key, token.actor)
    response.headers["Location"] = f"{JOBS}/{job.id}"
    return job


def _essentials_of(body: bytes) -> tuple[str | None, int, list[str]]:
    """Its user, number of files and inspectors. The parsed files need not stay in memory while it is stored."""
    submission = Submission.parse_new(body)
    return submission.user, len(submission.files), submission.inspectors


async def _body_of(request: Request) -> bytes:
    try:
        body = io.BytesIO()
        async with asyncio.timeout(_SECONDS_TO_SEND):
            async for chunk in request.stream():  # request.body() would hold it twice
                body.write(chunk)
        return body.getvalue()
    except TimeoutError:
        raise HTTPException(408, f"The submission has not arrived within {_SECONDS_TO_SEND} seconds.") from None


@router.get("/jobs")
async def list_jobs(node: TheNode, token: Anybody, limit: Limit = 100, offset: Offset = 0) -> list[jobs.Job]:
    return await jobs.list_jobs(node.database, token.user, limit, offset)


@router.get("/jobs/{job_id}")
async def show_job(
    node: TheNode,
    token: Anybody,
    job_id: UUID,
    only_failed: bool = False,
    path: str | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> jobs.JobReport:
    """The limit and offset apply to its files. `path` is text that their paths hold, in any letter case."""
    return await jobs.report(node.database, job_id, token.user, limit, offset, only_failed=only_failed, path=path)


@router.get("/jobs/{job_id}/failed", response_model=Submission)
async def failed_entries(node: TheNode, token: Anybody, job_id: UUID) -> Response:
    """As a submission, to send again once the causes are mended."""
    again = await jobs.failed(node.database, job_id, token.user)
    return Response(again.model_dump_json(exclude_none=True), media_type="application/json")


@router.get("/jobs/{job_id}/manifest", response_class=Response)
async def get_manifest(
    node: TheNode, token: Anybody, job_id: UUID, page: Annotated[int, Query(ge=1, le=10**9)] = 1
) -> Response:
    """The manifest that a run of the collector read, as it came."""
    return Response(
        await sources.manifest(node.database, job_id, page, token.user), media_type="application/octet-stream"
    )


class RunRequest(StrictModel):
    filter: str | None = None


@router.get("/sources")
async def list_sources(node: TheNode, token: Anybody) -> list[sources.SourceView]:
    return await sources.list_sources(node.database, token.user)


@router.get("/sources/{name}")
async def show_source(node: TheNode, token: Anybody, name: str) -> sources.SourceReport:
    return await sources.report(node.database, name, token.user)


@router.post("/sources/{name}/runs", status_code=202)
async def run_source(node: TheNode, token: Submitter, name: str, wanted: RunRequest | None = None) -> jobs.Job:
    """Fetch what is new now, with the filter in place of the source's own. The schedule stays as it is."""
    return await source_runs.request_run(
        node.database, name, wanted.filter if wanted else None, token.user, token.actor
    )
