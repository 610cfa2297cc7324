"""Committing what tasks have done. All that have finished share one transaction, which checks each one's lease."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sda_common.database.connection import Database, Sql
from sda_common.database.statements import Changes
from sda_common.errors import LeaseLost, SdaError
from sda_common.files import records
from sda_common.files.path_batches import PathBatches
from sda_common.tasks import Due
from sda_common.worker.outcomes import Ending, conclude
from sda_common.worker.settings import DaemonSettings
from sda_common.worker.task import Decision, LockedPath, Outcome, Task

_LOCK_TASKS = "SELECT id, lease FROM tasks WHERE id = ANY($1) FOR NO KEY UPDATE"
_STATES = "SELECT id, state, inbox_path FROM files WHERE id = ANY($1)"


@dataclass(frozen=True)
class Committed:
    outcome: Outcome
    ending: Ending | None
    """None if the task goes on."""
    changes: Changes


@dataclass(frozen=True, eq=False)
class _Request:
    task: Task
    outcome: Outcome | Decision
    ends_the_task: bool

    @property
    def path(self) -> str | None:
        return self.task.path


class Commits:
    def __init__(self, database: Database, settings: DaemonSettings, tell_due: Callable[[list[Due]], None]) -> None:
        """`tell_due` is told which tasks each commit has made due."""
        self._settings = settings
        self._batches = PathBatches(database, self._decide, tell_due)

    async def save(self, task: Task, changes: Changes) -> None:
        await self._batches.commit(_Request(task, Outcome(changes), ends_the_task=False))

    async def end(self, task: Task, outcome: Outcome | Decision) -> Committed:
        return await self._batches.commit(_Request(task, outcome, ends_the_task=True))

    async def _decide(self, sql: Sql, requests: Sequence[_Request]) -> dict[_Request, Committed | Exception]:
        held = await _still_held(sql, requests)
        undecided = {request.path for request in held if request.path and callable(request.outcome)}
        at_path = await records.at_paths(sql, undecided) if undecided else {}
        read_once: dict[str, Any] = {}
        committed = {}
        for request in held:
            path = LockedPath(sql, at_path.get(request.path or "", []), read_once)
            committed[request] = await self._work_out(request, path)
        return {request: committed.get(request) or LeaseLost() for request in requests}

    async def _work_out(self, request: _Request, path: LockedPath) -> Committed:
        task, outcome = request.task, request.outcome
        if callable(outcome):
            try:
                outcome = await outcome(path)
            except SdaError as error:
                outcome = Outcome(error=error)
        if not request.ends_the_task:
            return Committed(outcome, None, outcome.changes)
        ending, conclusion = conclude(task, outcome, self._settings)
        return Committed(outcome, ending, conclusion + outcome.changes)


async def _still_held(sql: Sql, requests: Sequence[_Request]) -> list[_Request]:
    """The requests whose tasks still have their leases, and whose files have been neither moved on nor renamed."""
    leases = {row["id"]: row["lease"] for row in await sql.fetch(_LOCK_TASKS, [each.task.id for each in requests])}
    file_ids = [each.task.file_id for each in requests if each.task.loaded_file]
    files = set(map(tuple, await sql.fetch(_STATES, file_ids))) if file_ids else set()

    def is_held(task: Task) -> bool:
        file = task.loaded_file
        is_unchanged = file is None or (file.id, file.state, file.inbox_path) in files
        return is_unchanged and leases.get(task.id) == task.lease

    return [request for request in requests if is_held(request.task)]
