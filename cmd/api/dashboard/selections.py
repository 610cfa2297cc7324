"""Acting on many files: those that are ticked, those that a search finds, or those that are stuck for one cause.

A page first says how many they are. Its form lists their IDs, so that no file is touched which was not counted.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import urlencode
from uuid import UUID

from fastapi import APIRouter, Form, HTTPException, Query, Response

from api.dashboard.files import Search, Searched
from api.dashboard.forms import Answer, Sent
from api.dashboard.pages import Operator, in_address, page
from api.node import Node, TheNode
from sda_common.actions import dataset_orders, file_actions, file_orders, selection
from sda_common.actions.file_actions import ActionResult
from sda_common.files import records
from sda_common.files.records import File
from sda_common.reports import lookup
from sda_common.reports.survey import survey
from sda_common.standalone import require_standalone
from sda_common.states import State

router = APIRouter(include_in_schema=False)

MOST_AT_ONCE = 5000
_MOST_SHOWN = 20

Action = Literal["retry", "cancel", "ingest", "accession", "map"]


@dataclass(frozen=True)
class _About:
    verb: str
    states: tuple[State, ...]
    """Of the files that it applies to."""
    effect: str


_ON_ITS_WAY = (State.SUBMITTED, State.ARCHIVED, State.VERIFIED)
_ACTIONS = {
    "retry": _About(
        "Retry",
        (*_ON_ITS_WAY, State.FAILED, State.REJECTED),
        "Failed files go on, rejected ones are looked at again, and waiting ones have their next step prompted.",
    ),
    "cancel": _About(
        "Cancel",
        (State.UPLOADED, *_ON_ITS_WAY, State.FAILED, State.REJECTED),
        "Their bodies are removed from the archive, and their uploads stay. A ready file is cancelled on its own page.",
    ),
    "ingest": _About("Ingest", (State.UPLOADED,), "They are archived and verified, unless their status is refused."),
    "accession": _About("Give IDs to", (State.VERIFIED,), "The node makes up an accession ID for each."),
    "map": _About("Make a dataset of", (State.VERIFIED, State.READY), "It is not released yet."),
}


@router.get("/selection")
async def count_first(
    node: TheNode,
    visit: Operator,
    action: Action,
    wanted: Searched,
    scope: Literal["ticked", "found"] = "ticked",
    cause: str | None = None,
    file: Annotated[list[UUID], Query()] = [],  # noqa: B006
) -> Response:
    if action not in ("retry", "cancel"):
        await require_standalone(node.database)
    about = _ACTIONS[action]
    # An upload that is stuck may have a trigger to try again.
    states = (State.UPLOADED, *about.states) if cause and action == "retry" else about.states
    pending = await dataset_orders.PendingIds.read(node.database) if action == "map" else None
    if cause:
        found = await selection.stuck_for(
            node.database, await survey(node.broker), node.patience, cause, MOST_AT_ONCE + 1
        )
    elif scope == "found":
        found = await lookup.list_files(node.database, wanted.filter, MOST_AT_ONCE + 1, states=states)
    else:
        found = await _by_id(node, file)
    chosen = [each for each in found if each.state in states]
    if pending:
        chosen = [each for each in chosen if pending.id_of(each)]
    if action == "map" and len(found) > MOST_AT_ONCE:
        raise HTTPException(400, f"A dataset of over {MOST_AT_ONCE:,} files is made with `sda datasets create`.")
    return page(
        "selection",
        visit=visit,
        action=action,
        about=about,
        files=chosen[:MOST_AT_ONCE],
        most_shown=_MOST_SHOWN,
        by_state=Counter(each.state for each in chosen[:MOST_AT_ONCE]),
        has_more=len(found) > MOST_AT_ONCE,
        left_out=Counter(each.state for each in found) - Counter(each.state for each in chosen),
        back="/stuck" if cause else _address_of(wanted),
    )


def _address_of(wanted: Search) -> str:
    return f"/files?{urlencode(wanted.given)}".removesuffix("?")


@router.post("/selection/{action}")
async def act(
    node: TheNode,
    form: Sent,
    action: Action,
    files: Annotated[str, Form(pattern="^([0-9a-f]{32} )*$")],
    back: Annotated[str, Form(pattern="^/(stuck|files)[!-~]*$")] = "/files",
    dataset_id: Annotated[str, Form()] = "",
) -> Response:
    async def answer() -> Answer:
        chosen, database = await _by_id(node, list(map(UUID, files.split()))), node.database
        match action:
            case "retry":
                results = await file_actions.retry(database, chosen, form.actor, by_name=False)
            case "cancel":
                results = await file_actions.cancel(database, chosen, form.actor, spare_ready=True)
            case "ingest":
                results = await file_orders.ingest(node.orders(form.actor), chosen, dry_run=False, by_name=False)
            case "accession":
                results = await file_orders.accession(node.orders(form.actor), chosen, {}, dry_run=False, by_name=False)
            case "map":
                members = [each.accession_id or str(each.id) for each in chosen]
                made = await dataset_orders.create(node.orders(form.actor), dataset_id.strip(), members)
                return Answer(f"/datasets/{in_address(made.id)}" if made.status else "/datasets", [made.sentence])
        return Answer(back, _told(results))

    return await form.once(answer)


async def _by_id(node: Node, file_ids: list[UUID]) -> list[File]:
    found = await node.database.run(lambda sql: records.by_id(sql, file_ids))
    return [found[file_id] for file_id in dict.fromkeys(file_ids) if file_id in found]


def _told(results: list[ActionResult]) -> list[str]:
    others = [f"{each.user}/{each.filepath}: {each.result}" for each in results if not each.changed]
    head = f"Done for {len(results) - len(others):,} of {len(results):,} files."
    rest = [f"And {len(others) - _MOST_SHOWN:,} more were left alone."] if len(others) > _MOST_SHOWN else []
    return [head, *others[:_MOST_SHOWN], *rest]
