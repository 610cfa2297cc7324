"""The pages of jobs."""

from uuid import UUID

from fastapi import APIRouter, Response

from api.dashboard.pages import PAGE_SIZE, Anybody, more, page
from api.node import TheNode
from api.routes import Offset
from sda_common.reports import jobs, sources

router = APIRouter(include_in_schema=False)


@router.get("/jobs")
async def list_jobs(node: TheNode, visit: Anybody, offset: Offset = 0) -> Response:
    found = await jobs.list_jobs(node.database, visit.token.user, PAGE_SIZE + 1, offset)
    partners = await sources.list_sources(node.database, visit.token.user)
    return page("jobs", visit=visit, sources=partners, jobs=found[:PAGE_SIZE], more=more(found, offset))


@router.get("/jobs/{job_id}")
async def show_job(
    node: TheNode, visit: Anybody, job_id: UUID, failed: bool = False, q: str = "", offset: Offset = 0
) -> Response:
    user, path = visit.token.user, q.strip()
    job = await jobs.report(node.database, job_id, user, PAGE_SIZE + 1, offset, only_failed=failed, path=path)
    query = more(job.files, offset, failed=failed, q=q)
    return page("job", visit=visit, job=job, files=job.files[:PAGE_SIZE], more=query, q=q, only_failed=failed)
