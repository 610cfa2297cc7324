"""The pages of users, and of what lies in the inbox."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Query, Response

from api.dashboard.forms import Answer, Sent
from api.dashboard.pages import PAGE_SIZE, Operator, SearchForm, Viewer, more, page
from api.dashboard.selections import MOST_AT_ONCE
from api.node import Node, TheNode
from api.routes import Offset
from sda_common.actions import inbox_removal
from sda_common.errors import SdaError
from sda_common.reports import inbox_items, search, users, workers
from sda_common.reports.inbox_items import InboxFilter, InboxItem
from sda_common.states import InboxKind

router = APIRouter(include_in_schema=False)

_MOST_SHOWN = 20
_SECONDS_TO_WAIT = 2


@router.get("/users")
async def list_users(node: TheNode, visit: Viewer, q: str = "", offset: Offset = 0) -> Response:
    found = await users.list_users(node.database, q, PAGE_SIZE + 1, offset)
    return page("users", visit=visit, users=found[:PAGE_SIZE], q=q, more=more(found, offset, q=q))


@router.get("/users/{name:path}")
async def show_user(node: TheNode, visit: Viewer, name: str) -> Response:
    return page("user", visit=visit, user=await users.report(node.database, name))


@dataclass(frozen=True)
class InboxSearch(SearchForm):
    user: str = ""
    q: str = ""
    kind: InboxKind | Literal[""] = ""
    days: Annotated[str, Query(pattern="^[0-9]{0,5}$")] = ""
    inbox_path: str = ""

    def filter(self, now: datetime) -> InboxFilter:
        return InboxFilter(
            user=self.user.strip() or None,
            path=self.q.strip() or None,
            kind=[self.kind] if self.kind else None,
            before=now - timedelta(days=int(self.days or 0)),
            inbox_path=self.inbox_path or None,
        )


Searched = Annotated[InboxSearch, Depends()]


@router.get("/inbox")
async def list_inbox(node: TheNode, visit: Viewer, wanted: Searched, offset: Offset = 0) -> Response:
    found = await inbox_items.list_items(node.database, wanted.filter(await _now(node)), PAGE_SIZE + 1, offset)
    return page(
        "inbox",
        visit=visit,
        search=wanted,
        kinds=list(InboxKind),
        items=found[:PAGE_SIZE],
        more=more(found, offset, **wanted.given),
        is_current=await workers.is_running(node.database, "inbox"),
    )


@router.get("/inbox/removal")
async def count_first(node: TheNode, visit: Operator, wanted: Searched) -> Response:
    """The form has the time of this page, to leave alone what has come since, and a digest of what it has counted."""
    chosen = await _removable(node, wanted, now := await _now(node))
    return page(
        "inbox_removal",
        visit=visit,
        items=chosen[:MOST_AT_ONCE],
        most_shown=_MOST_SHOWN,
        has_more=len(chosen) > MOST_AT_ONCE,
        query=urlencode(wanted.given | {"seen_at": now.isoformat(), "counted": _digest_of(chosen[:MOST_AT_ONCE])}),
        back=_address_of(wanted),
    )


@router.post("/inbox/removal")
async def remove(node: TheNode, form: Sent, wanted: Searched, seen_at: datetime, counted: str) -> Response:
    async def answer() -> Answer:
        chosen = (await _removable(node, wanted, seen_at))[:MOST_AT_ONCE]
        if _digest_of(chosen) != counted:
            raise SdaError("Nothing was removed, since these uploads have changed. Load the page again to count them.")
        results = await inbox_removal.remove(node.database, chosen, form.actor, seconds=_SECONDS_TO_WAIT)
        others = [f"{each.inbox_path}: {each.result}" for each in results if not each.removed]
        return Answer(
            _address_of(wanted), [f"Removed {len(results) - len(others):,} of {len(results):,}.", *others[:_MOST_SHOWN]]
        )

    return await form.once(answer)


def _digest_of(items: list[InboxItem]) -> str:
    return hashlib.sha256(ascii([(item.inbox_path, item.version) for item in items]).encode()).hexdigest()


async def _now(node: Node) -> datetime:
    """By the clock that the items' times come from."""
    now: datetime = await node.database.fetchval("SELECT now()")
    return now.astimezone(UTC)


async def _removable(node: Node, wanted: InboxSearch, now: datetime) -> list[InboxItem]:
    if not wanted.given:
        raise SdaError("Say what to remove: give a user, a path, a kind or an age.")
    which = wanted.filter(now)
    if which.user and len(await search.users_meant_by(node.database, which.user)) > 1:
        raise SdaError(f"{which.user} matches several users. Give one user's whole name.")
    if not (kinds := [kind for kind in which.kind or InboxKind if kind not in inbox_items.STAYING]):
        return []
    found = await inbox_items.list_items(node.database, which.model_copy(update={"kind": kinds}), MOST_AT_ONCE + 1)
    return [item for item in found if not item.why_it_stays]


def _address_of(wanted: InboxSearch) -> str:
    query = {name: value for name, value in wanted.given.items() if name != "inbox_path"}
    return f"/inbox?{urlencode(query)}".removesuffix("?")
