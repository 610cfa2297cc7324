"""The part of the JSON API that shows the whole node."""

from datetime import timedelta
from typing import Annotated, Self
from uuid import UUID

from fastapi import APIRouter, Depends, Query
from pydantic import Field, model_validator

from api import access
from api.node import Node, TheNode
from sda_common.actions import action_log, file_actions, letter_actions, selection
from sda_common.actions.tokens import Token
from sda_common.files.records import File
from sda_common.json_limits import StrictModel
from sda_common.reports import alerts, datasets, dead_letters, diagnosis, health, status, storages
from sda_common.reports.lookup import FileView, Filter
from sda_common.reports.survey import survey

router = APIRouter(prefix="/api", dependencies=[Depends(access.viewer)])

Operator = Annotated[Token, Depends(access.operator)]
Limit = Annotated[int, Query(ge=1, le=10_000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]


class Selection(StrictModel):
    """One of references, a filter, and the cause for which files are stuck."""

    references: list[str] | None = Field(None, max_length=10_000, fail_fast=True)
    filter: Filter | None = None
    cause: str | None = None
    dry_run: bool = False

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if [self.references, self.filter, self.cause].count(None) != 2:
            raise ValueError("give one of references, filter and cause")
        return self

    async def files(self, node: Node, *, literally: bool = False) -> list[File]:
        if self.cause is not None:
            return await selection.stuck_for(node.database, await survey(node.broker), node.patience, self.cause)
        if self.filter:
            return await selection.matching(node.database, self.filter, literally=literally)
        return await selection.named(node.database, node.layout, self.references or ())


@router.get("/status")
async def get_status(node: TheNode) -> alerts.JudgedStatus:
    return (await alerts.judge(node.database, await survey(node.broker), node.patience)).status


@router.get("/throughput")
async def get_throughput(
    node: TheNode,
    seconds: Annotated[int, Query(ge=1, le=31 * 86400)] = 3600,
    periods: Annotated[int, Query(ge=1, le=1000)] = 24,
) -> list[status.Period]:
    """The files and bytes that became ready in each period."""
    return await status.throughput(node.database, timedelta(seconds=seconds), periods)


@router.get("/stuck")
async def list_stuck(
    node: TheNode, cause: str | None = None, limit: Limit = 100, offset: Offset = 0
) -> list[diagnosis.StuckFile]:
    """The limit and offset apply within each cause."""
    seen = await survey(node.broker)
    groups = await diagnosis.stuck(node.database, seen, node.patience, cause=cause, limit=limit, offset=offset)
    return [file for group in groups for file in group.files]


@router.post("/files/retry")
async def retry_files(node: TheNode, token: Operator, chosen: Selection) -> list[file_actions.ActionResult]:
    files, by_name = await chosen.files(node), bool(chosen.references)
    return await file_actions.retry(node.database, files, token.actor, dry_run=chosen.dry_run, by_name=by_name)


@router.post("/files/cancel")
async def cancel_files(node: TheNode, token: Operator, chosen: Selection) -> list[file_actions.ActionResult]:
    files, spare_ready = await chosen.files(node, literally=True), chosen.cause is not None
    return await file_actions.cancel(node.database, files, token.actor, dry_run=chosen.dry_run, spare_ready=spare_ready)


@router.get("/dead-letters")
async def list_dead_letters(
    node: TheNode, queue: str | None = None, settled: bool = False, limit: Limit = 100, offset: Offset = 0
) -> list[dead_letters.DeadLetter]:
    return await dead_letters.list_letters(node.database, queue, limit, offset, settled=settled)


@router.get("/dead-letters/{letter_id}")
async def show_dead_letter(node: TheNode, letter_id: UUID) -> dead_letters.LetterReport:
    return await dead_letters.get(node.database, letter_id)


@router.post("/dead-letters/{letter_id}/replay")
async def replay_dead_letter(node: TheNode, token: Operator, letter_id: UUID) -> dead_letters.LetterReport:
    return await letter_actions.replay(node.database, letter_id, token.actor)


@router.post("/dead-letters/{letter_id}/discard")
async def discard_dead_letter(node: TheNode, token: Operator, letter_id: UUID) -> dead_letters.LetterReport:
    return await letter_actions.discard(node.database, letter_id, token.actor)


@router.get("/datasets")
async def list_datasets(node: TheNode, limit: Limit = 100, offset: Offset = 0) -> list[datasets.Dataset]:
    return await datasets.list_datasets(node.database, limit, offset)


@router.get("/datasets/{dataset_id:path}")
async def show_dataset(
    node: TheNode, dataset_id: str, limit: Limit = 100, offset: Offset = 0
) -> datasets.DatasetReport:
    """The limit and offset apply to its files."""
    return await datasets.report(node.database, dataset_id, limit, offset)


@router.get("/storages")
async def list_storages(node: TheNode) -> list[storages.StorageView]:
    return await storages.list_storages(node.database)


@router.get("/damaged")
async def list_damaged(node: TheNode, limit: Limit = 100, offset: Offset = 0) -> list[FileView]:
    return await health.damaged(node.database, limit, offset)


@router.get("/actions")
async def list_actions(
    node: TheNode, search: str | None = None, limit: Limit = 100, offset: Offset = 0
) -> list[action_log.Action]:
    return await action_log.list_actions(node.database, limit, offset, search)
