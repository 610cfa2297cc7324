"""Having the inbox daemon remove what an operator has chosen."""

import asyncio
from collections.abc import Sequence
from uuid import UUID, uuid4

from sda_common import pipeline
from sda_common.actions import action_log
from sda_common.database.connection import Database, Sql
from sda_common.errors import SdaError
from sda_common.preservation.storages import refuse_if_older
from sda_common.reports import inbox_items, search, workers
from sda_common.reports.inbox_items import InboxFilter, InboxItem

_ADD = f"""
    INSERT INTO tasks (kind, owner, id, body, subject)
    SELECT '{pipeline.REMOVE.name}', $1, * FROM unnest($2::uuid[], $3::bytea[], $4::text[])
"""
_OPEN = "SELECT count(*) FROM tasks WHERE id = ANY($1) AND status = 'open'"
_ENDINGS = "SELECT id, status, error_code, reason FROM tasks WHERE id = ANY($1)"
_AT_ONCE = 10_000


class Removal(InboxItem):
    """The item as it was before."""

    removed: bool
    result: str
    refused: bool
    """It was to be removed, and has had to stay. What the node keeps on purpose is neither removed nor refused."""


async def select(database: Database, wanted: InboxFilter) -> list[InboxItem]:
    """A user has to be named in full, and a path in its own letter case, so that no more goes than was meant."""
    if not any(dict(wanted).values()) or "" in dict(wanted).values():
        raise SdaError("Say what to remove: give a user, a path, a kind or an age.")
    users = None if wanted.user is None else await search.users_meant_by(database, wanted.user, whole_name=True)
    if users is not None and len(users) != 1:
        raise SdaError(f"{wanted.user} is not the whole name of one user. `sda users list` shows their names.")
    found = await inbox_items.list_items(database, wanted, None, users=users)
    return [item for item in found if (wanted.path or "") in item.inbox_path]


async def remove(
    database: Database, items: Sequence[InboxItem], actor: str, *, dry_run: bool = False, seconds: float
) -> list[Removal]:
    """Waits until the daemon has done them all, or has done none for so many seconds. It goes on after that."""
    task_ids = {number: uuid4() for number, item in enumerate(items) if not item.why_it_stays}
    if task_ids and not dry_run:
        await _add_tasks(database, {task_id: items[number] for number, task_id in task_ids.items()}, actor)
        await _wait(database, list(task_ids.values()), seconds)
    endings = {row["id"]: row for row in await database.fetch(_ENDINGS, task_ids.values())}

    def removal_of(item: InboxItem, task_id: UUID | None) -> Removal:
        removed = refused = False
        if task_id is None:
            result = f"left alone: {item.why_it_stays}"
        elif not (task := endings.get(task_id)):
            result = "would remove"
        elif task["status"] == "open":
            result = f"will remove, after: {task['reason']}" if task["reason"] else "will remove"
        elif task["error_code"]:  # a remark of the daemon's, or a dead letter
            result, refused = f"left alone: {task['reason']}", True
        else:
            result, removed = "removed", True
        return Removal(**vars(item), removed=removed, result=result, refused=refused)

    return [removal_of(item, task_ids.get(number)) for number, item in enumerate(items)]


async def _add_tasks(database: Database, chosen: dict[UUID, InboxItem], actor: str) -> None:
    await refuse_if_older(database, "removed")
    await workers.require_running(database, "inbox")

    async def write(sql: Sql) -> None:
        for at in range(0, len(chosen), _AT_ONCE):
            some = list(chosen)[at : at + _AT_ONCE]
            items = [chosen[task_id] for task_id in some]
            await action_log.record_many(sql, actor, "remove upload", [item.inbox_path for item in items])
            await sql.execute(_ADD, actor, some, [item.key for item in items], [item.version for item in items])

    await database.transact(write)


async def _wait(database: Database, task_ids: list[UUID], seconds: float) -> None:
    clock, before = asyncio.get_running_loop().time, len(task_ids)
    deadline = clock() + seconds
    while (left := await database.fetchval(_OPEN, task_ids)) and clock() < deadline:
        if left < before:
            before, deadline = left, clock() + seconds
        await asyncio.sleep(0.03 + len(task_ids) / 20_000)
