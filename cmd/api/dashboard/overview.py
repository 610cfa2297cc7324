"""The pages that show the whole node."""

import asyncio
from datetime import timedelta
from typing import Literal

from fastapi import APIRouter, Response

from api.dashboard.pages import PAGE_SIZE, Anybody, Viewer, more, page, see
from api.node import TheNode
from api.routes import Offset
from sda_common.reports import alerts, diagnosis, health, lookup, status, storages
from sda_common.reports.survey import survey

router = APIRouter(include_in_schema=False)

_SPANS = {"hour": (timedelta(minutes=1), 60), "day": (timedelta(minutes=30), 48), "month": (timedelta(days=1), 30)}


@router.get("/")
async def overview(node: TheNode, visit: Anybody, span: Literal["hour", "day", "month"] = "hour") -> Response:
    if visit.token.user:
        return see("/files" if await node.files(visit.token, lookup.Filter(), 1, 0) else "/upload")
    judgement, periods = await asyncio.gather(
        alerts.judge(node.database, await survey(node.broker), node.patience, stuck_limit=3),
        status.throughput(node.database, *_SPANS[span]),
    )
    return page("overview", visit=visit, **vars(judgement), periods=periods, span=span, spans=_SPANS)


@router.get("/stuck")
async def stuck_files(node: TheNode, visit: Viewer, cause: str | None = None, offset: Offset = 0) -> Response:
    seen = await survey(node.broker)
    groups = await diagnosis.stuck(node.database, seen, node.patience, cause=cause, limit=PAGE_SIZE, offset=offset)
    return page("stuck", visit=visit, stuck=groups, offset=offset)


@router.get("/archive")
async def show_archive(node: TheNode, visit: Viewer, offset: Offset = 0) -> Response:
    now, files = await health.health(node.database), await health.damaged(node.database, PAGE_SIZE + 1, offset)
    stored = await storages.list_storages(node.database)
    return page("archive", visit=visit, health=now, storages=stored, files=files[:PAGE_SIZE], more=more(files, offset))
