"""The pages of dead letters, and of what operators have done."""

import re
from contextlib import suppress
from typing import Literal
from uuid import UUID

from fastapi import APIRouter, Response

from api.dashboard.forms import Answer, Sent
from api.dashboard.pages import PAGE_SIZE, Viewer, in_address, more, page
from api.node import TheNode
from api.routes import Offset
from sda_common.actions import action_log, letter_actions
from sda_common.actions.action_log import Action
from sda_common.reports import dead_letters

router = APIRouter(include_in_schema=False)


@router.get("/dead-letters")
async def list_letters(node: TheNode, visit: Viewer, settled: bool = False, offset: Offset = 0) -> Response:
    letters = await dead_letters.list_letters(node.database, None, PAGE_SIZE + 1, offset, settled=settled)
    query = more(letters, offset, settled=settled)
    return page("dead_letters", visit=visit, letters=letters[:PAGE_SIZE], settled=settled, more=query)


@router.get("/dead-letters/{letter_id}")
async def show_letter(node: TheNode, visit: Viewer, letter_id: UUID) -> Response:
    return page("dead_letter", visit=visit, letter=await dead_letters.get(node.database, letter_id))


@router.post("/dead-letters/{letter_id}/{action}")
async def settle_letter(node: TheNode, form: Sent, letter_id: UUID, action: Literal["replay", "discard"]) -> Response:
    async def answer() -> Answer:
        settle = letter_actions.replay if action == "replay" else letter_actions.discard
        with suppress(letter_actions.AlreadySettled):  # its page says by whom
            await settle(node.database, letter_id, form.actor)
        return Answer(f"/dead-letters/{letter_id}")

    return await form.once(answer)


@router.get("/actions")
async def list_actions(node: TheNode, visit: Viewer, q: str = "", offset: Offset = 0) -> Response:
    found = await action_log.list_actions(node.database, PAGE_SIZE + 1, offset, q.strip())
    shown = [(action, _page_of(action)) for action in found[:PAGE_SIZE]]
    return page("actions", visit=visit, actions=shown, q=q, more=more(found, offset, q=q))


def _page_of(action: Action) -> str | None:
    if re.fullmatch(r"[0-9a-f-]{36}", action.target) and action.action.endswith((" file", " dead letter")):
        return f"/{'files' if action.action.endswith(' file') else 'dead-letters'}/{action.target}"
    is_of_a_dataset = action.action in ("create dataset", "release dataset", "deprecate dataset")
    return f"/datasets/{in_address(action.target)}" if is_of_a_dataset else None
