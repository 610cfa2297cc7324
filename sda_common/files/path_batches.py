"""Committing many changes in one transaction, each under the lock of its inbox path."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

from sda_common import tasks
from sda_common.batches import Batcher
from sda_common.database import statements
from sda_common.database.connection import Database, Sql
from sda_common.database.statements import Changes
from sda_common.tasks import Due

_SECONDS_WHILE_LOCKED = 0.02


class AboutPath(Protocol):
    @property
    def path(self) -> str | None: ...


class HasChanges(Protocol):
    @property
    def changes(self) -> Changes: ...


Request = TypeVar("Request", bound=AboutPath)
Result = TypeVar("Result", bound=HasChanges)


class PathBatches(Generic[Request, Result]):
    def __init__(
        self,
        database: Database,
        decide: Callable[[Sql, Sequence[Request]], Awaitable[Mapping[Request, Result | Exception]]],
        tell_due: Callable[[list[Due]], None],
    ) -> None:
        """`decide` gets requests whose paths are locked. `tell_due` is told which tasks each commit has made due."""
        self._database = database
        self._decide = decide
        self._tell_due = tell_due
        self._batcher = Batcher(self._commit)

    async def commit(self, request: Request) -> Result:
        """A request whose path somebody else has locked waits here by itself, so that it holds up no batch."""
        while (result := await self._batcher.submit(request)) is None:
            await asyncio.sleep(_SECONDS_WHILE_LOCKED)
        if isinstance(result, Exception):
            raise result
        return result

    async def _commit(self, requests: Sequence[Request]) -> list[Result | Exception | None]:
        async def write(sql: Sql) -> tuple[Mapping[Request, Result | Exception], list[Changes]]:
            results = await self._decide(sql, await _with_free_paths(sql, requests))
            made = [result.changes for result in results.values() if not isinstance(result, Exception)]
            await statements.execute_together(sql, made)
            return results, made

        results, made = await self._database.transact(write)
        self._tell_due([due for changes in made for due in tasks.due_after(changes)])
        return [results.get(request) for request in requests]


async def _with_free_paths(sql: Sql, requests: Sequence[Request]) -> list[Request]:
    """Lock the paths that are free. Of several requests with one path only the first is returned."""
    paths = {request.path for request in requests if request.path}
    free = set(await sql.fetchval("SELECT lock_free_paths($1)", paths)) if paths else set()
    chosen = []
    for request in requests:
        if request.path is None or request.path in free:
            free.discard(request.path)
            chosen.append(request)
    return chosen
