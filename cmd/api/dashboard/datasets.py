"""The pages of datasets, with their forms on a standalone node."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response

from api.dashboard.forms import Answer, Sent
from api.dashboard.pages import PAGE_SIZE, Viewer, in_address, more, page
from api.node import TheNode
from api.routes import Offset
from sda_common.actions import dataset_orders
from sda_common.actions.dataset_orders import DatasetOutcome
from sda_common.reports import datasets

router = APIRouter(include_in_schema=False)


@router.get("/datasets")
async def list_datasets(node: TheNode, visit: Viewer, offset: Offset = 0) -> Response:
    found = await datasets.list_datasets(node.database, PAGE_SIZE + 1, offset)
    shown = {"datasets": found[:PAGE_SIZE], "more": more(found, offset)}
    return page("datasets", visit=visit, standalone=node.mode.standalone, **shown)


@router.get("/datasets/{dataset_id:path}")
async def show_dataset(node: TheNode, visit: Viewer, dataset_id: str, offset: Offset = 0) -> Response:
    found = await datasets.report(node.database, dataset_id, PAGE_SIZE + 1, offset)
    shown = {"dataset": found, "files": found.files[:PAGE_SIZE], "more": more(found.files, offset)}
    return page("dataset", visit=visit, standalone=node.mode.standalone, **shown)


@router.post("/datasets")
async def create(
    node: TheNode, form: Sent, dataset_id: Annotated[str, Form()], accession_ids: Annotated[str, Form()]
) -> Response:
    async def answer() -> Answer:
        members = [member for each in accession_ids.split() if (member := each.strip(",;"))]
        return _after(await dataset_orders.create(node.orders(form.actor), dataset_id.strip(), members))

    return await form.once(answer)


@router.post("/datasets/{dataset_id:path}/{action}")
async def set_status(node: TheNode, form: Sent, dataset_id: str, action: Literal["release", "deprecate"]) -> Response:
    async def answer() -> Answer:
        return _after(await dataset_orders.set_status(node.orders(form.actor), dataset_id, action))

    return await form.once(answer)


def _after(outcome: DatasetOutcome) -> Answer:
    if outcome.waiting:
        return Answer("/datasets", [outcome.sentence])
    return Answer(f"/datasets/{in_address(outcome.id)}")
