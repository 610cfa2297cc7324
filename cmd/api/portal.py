"""The part of the JSON API by which a submission portal does Central EGA's part. A federated node answers 409."""

import asyncio
from contextlib import suppress
from typing import Literal, Self

from fastapi import APIRouter, Depends
from pydantic import Field, model_validator

from api import access
from api.node import TheNode
from api.routes import Operator, Selection
from sda_common.actions import dataset_orders, file_orders, selection
from sda_common.actions.dataset_orders import DatasetOutcome
from sda_common.actions.file_actions import ActionResult
from sda_common.json_limits import StrictModel
from sda_common.standalone import require_standalone

_SECONDS_TO_WAIT = 20


async def _standalone(node: TheNode) -> None:
    await require_standalone(node.database)


router = APIRouter(prefix="/api", dependencies=[Depends(access.operator), Depends(_standalone)])


class Accessions(Selection):
    """Without `accession_ids`, the node makes the IDs up."""

    accession_ids: list[str] | None = Field(None, max_length=10_000, description="One for each of the references.")

    @model_validator(mode="after")
    def _has_an_id_for_each(self) -> Self:
        if self.accession_ids is not None and len(self.accession_ids) != len(self.references or ()):
            raise ValueError("give as many accession_ids as references")
        return self


class NewDataset(StrictModel):
    id: str
    accession_ids: list[str] = Field(fail_fast=True)
    replace: bool = Field(False, description="Whether these take the place of the files that it may have already.")


@router.post("/files/ingest")
async def ingest_files(node: TheNode, token: Operator, chosen: Selection) -> list[ActionResult]:
    files, by_name = await chosen.files(node), bool(chosen.references)
    return await file_orders.ingest(node.orders(token.actor), files, dry_run=chosen.dry_run, by_name=by_name)


@router.post("/files/accession")
async def accession_files(node: TheNode, token: Operator, chosen: Accessions) -> list[ActionResult]:
    if chosen.accession_ids:
        pairs = zip(chosen.references or (), chosen.accession_ids, strict=True)
        files, ids = await selection.named_with_ids(node.database, node.layout, pairs)
    else:
        files, ids = await chosen.files(node), {}
    orders, by_name = node.orders(token.actor), bool(chosen.references)
    if not chosen.dry_run:
        with suppress(TimeoutError):  # the files that are not verified by then are refused
            async with asyncio.timeout(_SECONDS_TO_WAIT):
                await file_orders.until_verified(orders, files, ids, lambda _: None)
    return await file_orders.accession(orders, files, ids, dry_run=chosen.dry_run, by_name=by_name)


@router.post("/datasets", status_code=201)
async def create_dataset(node: TheNode, token: Operator, new: NewDataset) -> DatasetOutcome:
    return await dataset_orders.create(node.orders(token.actor), new.id, new.accession_ids, replace=new.replace)


@router.post("/datasets/{dataset_id:path}/{action}")
async def set_dataset_status(
    node: TheNode, token: Operator, dataset_id: str, action: Literal["release", "deprecate"]
) -> DatasetOutcome:
    return await dataset_orders.set_status(node.orders(token.actor), dataset_id, action)
