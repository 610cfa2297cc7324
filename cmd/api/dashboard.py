"""The dashboard's pages and forms."""

import asyncio
from collections.abc import Sized
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Literal
from urllib.parse import urlencode
from uuid import UUID

from fastapi import APIRouter, Depends, Response

from api import access
from api.node import TheNode
from api.pages import page, see
from api.routes import Offset
from sda_common.actions import file_actions, letter_actions
from sda_common.actions.tokens import Token
from sda_common.reports import (
    datasets,
    dead_letters,
    diagnosis,
    health,
    jobs,
    lookup,
    sources,
    status,
    statuses,
    storages,
)
from sda_common.reports.survey import survey
from sda_common.states import State

router = APIRouter(include_in_schema=False)

Anybody = Annotated[access.Visit, Depends(access.visitor)]
Visitor = Annotated[access.Visit, Depends(access.viewing_visitor)]
Operator = Annotated[Token, Depends(access.form_operator)]

PAGE_SIZE = 50
_SPANS = {"hour": (timedelta(minutes=1), 60), "day": (timedelta(minutes=30), 48), "month": (timedelta(days=1), 30)}


def _more(found: Sized, offset: int, **query: str) -> str | None:
    """The next page's query, if one more than a page has been found."""
    return urlencode(query | {"offset": offset + PAGE_SIZE}) if len(found) > PAGE_SIZE else None


@router.get("/")
async def overview(node: TheNode, visit: Anybody, span: Literal["hour", "day", "month"] = "hour") -> Response:
    if visit.token.user:
        return see("/files" if await node.files(visit.token, lookup.Filter(), 1, 0) else "/upload")
    seen = await survey(node.broker)
    now, stuck, periods = await asyncio.gather(
        status.status(node.database, seen),
        diagnosis.stuck(node.database, seen, node.patience, limit=3),
        status.throughput(node.database, *_SPANS[span]),
    )
    partners, stored = await sources.list_sources(node.database), await storages.list_storages(node.database)
    return page(
        "overview",
        visit=visit,
        sources=partners,
        storages=stored,
        status=now,
        stuck=stuck,
        periods=periods,
        span=span,
        spans=_SPANS,
    )


@router.get("/stuck")
async def stuck_files(node: TheNode, visit: Visitor, cause: str | None = None, offset: Offset = 0) -> Response:
    seen = await survey(node.broker)
    groups = await diagnosis.stuck(node.database, seen, node.patience, cause=cause, limit=PAGE_SIZE, offset=offset)
    return page("stuck", visit=visit, stuck=groups, offset=offset)


@router.get("/files")
async def search(
    node: TheNode, visit: Anybody, q: str = "", state: State | Literal[""] = "", status: str = "", offset: Offset = 0
) -> Response:
    with suppress(lookup.NotFound):
        if q.strip().upper().startswith("EGAD") and not visit.token.user:
            return see(f"/datasets/{(await datasets.get(node.database, q)).id}")
        if q and "/" not in q:
            file = await node.find(q.strip(), visit.token.user)
            if file.filepath != q.strip():  # a name is searched for, since other paths may hold it too
                return see(f"/files/{file.id}")
    wanted = lookup.Filter(state=state or None, status=status or None, path=q.strip() or None)
    found = await node.files(visit.token, wanted, PAGE_SIZE + 1, offset)
    unfinished = await node.unfinished(visit.token, wanted, PAGE_SIZE + 1, offset)
    return page(
        "files",
        visit=visit,
        unfinished=unfinished[:PAGE_SIZE],
        files=found[:PAGE_SIZE],
        more=_more(found if len(found) > PAGE_SIZE else unfinished, offset, q=q, state=state, status=status),
        q=q,
        status=status or state,
        statuses=statuses.OF_FILES,
    )


@router.get("/files/{file_id}")
async def show_file(node: TheNode, visit: Anybody, file_id: UUID) -> Response:
    return page("file", visit=visit, file=await node.report(visit.token, str(file_id)))


@router.post("/files/{file_id}/retry")
async def retry_file(node: TheNode, token: Operator, file_id: UUID) -> Response:
    return _after(await file_actions.retry(node.database, [await node.find(str(file_id))], token.actor))


@router.post("/files/{file_id}/cancel")
async def cancel_file(node: TheNode, token: Operator, file_id: UUID, seen: State | None = None) -> Response:
    """`seen` is the state that the page showed."""
    chosen, spare_ready = [await node.find(str(file_id))], seen != State.READY
    return _after(await file_actions.cancel(node.database, chosen, token.actor, spare_ready=spare_ready))


def _after(outcomes: list[file_actions.ActionResult]) -> Response:
    [outcome] = outcomes
    return (
        see(f"/files/{outcome.id}")
        if outcome.changed
        else page("error", 409, message=f"The file was {outcome.result}.")
    )


@router.get("/jobs")
async def list_jobs(node: TheNode, visit: Anybody, offset: Offset = 0) -> Response:
    found = await jobs.list_jobs(node.database, visit.token.user, PAGE_SIZE + 1, offset)
    partners = await sources.list_sources(node.database, visit.token.user)
    return page("jobs", visit=visit, sources=partners, jobs=found[:PAGE_SIZE], more=_more(found, offset))


@router.get("/jobs/{job_id}")
async def show_job(
    node: TheNode, visit: Anybody, job_id: UUID, failed: bool = False, q: str = "", offset: Offset = 0
) -> Response:
    user, path = visit.token.user, q.strip()
    job = await jobs.report(node.database, job_id, user, PAGE_SIZE + 1, offset, only_failed=failed, path=path)
    more = _more(job.files, offset, failed=str(failed), q=q)
    return page("job", visit=visit, job=job, files=job.files[:PAGE_SIZE], more=more, q=q, only_failed=failed)


@router.get("/datasets")
async def list_datasets(node: TheNode, visit: Visitor, offset: Offset = 0) -> Response:
    found = await datasets.list_datasets(node.database, PAGE_SIZE + 1, offset)
    return page("datasets", visit=visit, datasets=found[:PAGE_SIZE], more=_more(found, offset))


@router.get("/datasets/{dataset_id}")
async def show_dataset(node: TheNode, visit: Visitor, dataset_id: str, offset: Offset = 0) -> Response:
    found = await datasets.report(node.database, dataset_id, PAGE_SIZE + 1, offset)
    return page("dataset", visit=visit, dataset=found, files=found.files[:PAGE_SIZE], more=_more(found.files, offset))


@router.get("/archive")
async def show_archive(node: TheNode, visit: Visitor, offset: Offset = 0) -> Response:
    now, files = await health.health(node.database), await health.damaged(node.database, PAGE_SIZE + 1, offset)
    stored = await storages.list_storages(node.database)
    return page("archive", visit=visit, health=now, storages=stored, files=files[:PAGE_SIZE], more=_more(files, offset))


@router.get("/dead-letters")
async def list_dead_letters(node: TheNode, visit: Visitor, offset: Offset = 0) -> Response:
    letters = await dead_letters.list_letters(node.database, None, PAGE_SIZE + 1, offset)
    return page("dead_letters", visit=visit, letters=letters[:PAGE_SIZE], more=_more(letters, offset))


@router.post("/dead-letters/{letter_id}/{action}")
async def settle_letter(
    node: TheNode, token: Operator, letter_id: UUID, action: Literal["replay", "discard"]
) -> Response:
    await (letter_actions.replay if action == "replay" else letter_actions.discard)(
        node.database, letter_id, token.actor
    )
    return see("/dead-letters")
