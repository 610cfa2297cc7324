"""The part of the JSON API that shows users, the inbox and reports."""

from datetime import date, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from api import access
from api.node import TheNode
from api.routes import Limit, Offset, Operator
from sda_common.actions import inbox_removal
from sda_common.json_limits import StrictModel
from sda_common.reports import activity, inbox_items, logins, users
from sda_common.reports.inbox_items import InboxFilter, InboxItem
from sda_common.states import Grouping, InboxKind

router = APIRouter(prefix="/api", dependencies=[Depends(access.viewer)])

_SECONDS_TO_WAIT = 5


class InboxSelection(StrictModel):
    filter: InboxFilter
    dry_run: bool = False


@router.get("/users")
async def list_users(node: TheNode, search: str = "", limit: Limit = 100, offset: Offset = 0) -> list[users.User]:
    return await users.list_users(node.database, search, limit, offset)


@router.get("/users/{name:path}")
async def show_user(node: TheNode, name: str) -> users.UserReport:
    return await users.report(node.database, name)


@router.get("/logins")
async def list_logins(
    node: TheNode, user: str | None = None, limit: Limit = 100, offset: Offset = 0
) -> list[logins.Login]:
    return await logins.list_logins(node.database, user, limit, offset)


@router.get("/inbox")
async def list_inbox(
    node: TheNode,
    user: str | None = None,
    path: str | None = None,
    kind: Annotated[list[InboxKind] | None, Query()] = None,
    before: datetime | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> list[InboxItem]:
    wanted = InboxFilter(user=user, path=path, kind=kind, before=before)
    return await inbox_items.list_items(node.database, wanted, limit, offset)


@router.post("/inbox/remove")
async def remove_from_inbox(node: TheNode, token: Operator, chosen: InboxSelection) -> list[inbox_removal.Removal]:
    items = await inbox_removal.select(node.database, chosen.filter)
    return await inbox_removal.remove(
        node.database, items, token.actor, dry_run=chosen.dry_run, seconds=_SECONDS_TO_WAIT
    )


@router.get("/report", response_model=activity.Report)
async def get_report(
    node: TheNode,
    since: date | None = None,
    until: date | None = None,
    by: Grouping = Grouping.MONTH,
    csv: bool = False,
) -> activity.Report | Response:
    report = await activity.report(node.database, since, until, by)
    return Response(report.as_csv(), media_type="text/csv") if csv else report
