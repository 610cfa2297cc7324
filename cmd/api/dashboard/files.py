"""Searching for files, and one file's page."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal
from uuid import UUID

from fastapi import APIRouter, Depends, Form, HTTPException, Response

from api.dashboard.forms import Answer, Sent
from api.dashboard.pages import PAGE_SIZE, Anybody, SearchForm, in_address, more, page, see
from api.node import Node, TheNode
from api.routes import Offset
from sda_common.actions import file_actions, file_orders
from sda_common.actions.file_actions import ActionResult
from sda_common.reports import datasets, lookup, search, statuses
from sda_common.states import State

router = APIRouter(include_in_schema=False)

_MOST_USERS = 10


@dataclass(frozen=True)
class Search(SearchForm):
    q: str = ""
    state: State | Literal[""] = ""
    status: str = ""
    user: str = ""
    error: str = ""

    @property
    def filter(self) -> lookup.Filter:
        given = {"path": self.q.strip(), "state": self.state, "status": self.status, "user": self.user}
        return lookup.Filter.model_validate(
            {name: value or None for name, value in {**given, "error_code": self.error}.items()}
        )


Searched = Annotated[Search, Depends()]


@router.get("/files")
async def list_files(node: TheNode, visit: Anybody, wanted: Searched, offset: Offset = 0) -> Response:
    text, owner = wanted.q.strip(), visit.token.user
    if list(wanted.given) == ["q"] and (address := await _page_named(node, text, owner)):
        return see(address)
    found = await node.files(visit.token, wanted.filter, PAGE_SIZE + 1, offset)
    unfinished = await node.unfinished(visit.token, wanted.filter, PAGE_SIZE + 1, offset)
    users = await search.users_holding(node.database, text) if text and not owner else []
    return page(
        "files",
        visit=visit,
        search=wanted,
        users=users[:_MOST_USERS],
        user_count=len(users),
        unfinished=unfinished[:PAGE_SIZE],
        files=found[:PAGE_SIZE],
        more=more(found if len(found) > PAGE_SIZE else unfinished, offset, **wanted.given),
        statuses=statuses.OF_FILES,
        standalone=node.mode.standalone,
    )


async def _page_named(node: Node, text: str, owner: str | None) -> str | None:
    """That of an ID. A path is searched for, since other paths may hold it too."""
    with suppress(lookup.NotFound):
        if not owner:
            return f"/datasets/{in_address((await datasets.get(node.database, text)).id)}"
    with suppress(lookup.NotFound):
        file = await node.find(text, owner)
        if text == file.accession_id or ("/" not in text and text != file.filepath):
            return f"/files/{file.id}"
    return None


@router.get("/files/{file_id}")
async def show_file(node: TheNode, visit: Anybody, file_id: UUID) -> Response:
    return page("file", visit=visit, file=await node.report(visit.token, str(file_id)), standalone=node.mode.standalone)


@router.post("/files/{file_id}/{action}")
async def act_on_file(
    node: TheNode,
    form: Sent,
    file_id: UUID,
    action: Literal["retry", "cancel", "ingest", "accession"],
    seen: State | None = None,
    accession_id: Annotated[str, Form()] = "",
) -> Response:
    """`seen` is the state that the page showed."""

    async def act() -> list[ActionResult]:
        chosen = [await node.find(str(file_id))]
        match action:
            case "retry":
                return await file_actions.retry(node.database, chosen, form.actor, by_name=False)
            case "cancel":
                return await file_actions.cancel(node.database, chosen, form.actor, spare_ready=seen != State.READY)
            case "ingest":
                return await file_orders.ingest(node.orders(form.actor), chosen, dry_run=False, by_name=True)
            case "accession":
                ids = {file_id: accession_id.strip()} if accession_id.strip() else {}
                return await file_orders.accession(node.orders(form.actor), chosen, ids, dry_run=False, by_name=True)

    async def answer() -> Answer:
        [outcome] = await act()
        if outcome.refused:
            raise HTTPException(409, f"The file was {outcome.result}.")
        return Answer(f"/files/{file_id}")

    return await form.once(answer)
