"""What every check of a file's copies has in common: an error of one file is a result, and not a failed attempt."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import structlog

from sda_common.database.statements import Changes
from sda_common.errors import LeaseLost, Postponed, describe
from sda_common.preservation.storages import Storages
from sda_common.worker.task import Outcome, Task

log = structlog.get_logger()

AT_ONCE = {"small": 16, "large": 2}
DEEP = b'{"deep": true}'
"""The body of a check that a deep check is to follow."""


@dataclass(frozen=True)
class Check:
    check: Callable[[Task], Awaitable[Changes]]
    require_ready: Callable[[], Awaitable[None]]
    """Raises Outage if something that every check needs is away."""

    async def __call__(self, task: Task) -> Outcome:
        """The outcome's remark says what kept the file from being checked."""
        if not task.file.is_preserved:
            return Outcome()
        try:
            return Outcome(await self.check(task))
        except (Postponed, LeaseLost):
            raise
        except Exception as error:
            await self.require_ready()
            log.warning("cannot check a file", file_id=task.file_id, error=error)
            return Outcome(remark=describe(error))


async def require_one_of_each(storages: Storages, *roles: str) -> None:
    """Raise Outage if all the storages of a role are away. One of several keeps only its own files from a check."""
    for names in filter(None, map(storages.of_role, roles)):
        if all(storages.troubles.get(name) for name in names):
            storages.reach(names[0])
        if len(names) == 1:
            await storages.check(names[0])
