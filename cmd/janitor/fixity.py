"""Reading every copy of a body again, and making a new copy from a good one wherever there is none."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import structlog

from janitor.fixity_schedule import Budget
from sda_common import pipeline, tasks
from sda_common.concurrency import in_thread
from sda_common.database.statements import Changes
from sda_common.files import changes
from sda_common.files.records import File
from sda_common.preservation import checks, copies
from sda_common.preservation.copies import Copy
from sda_common.preservation.placement import Placement
from sda_common.preservation.storages import Storages
from sda_common.states import Condition
from sda_common.storage import bodies
from sda_common.storage.base import Chunks
from sda_common.storage.bodies import Damage, Meter
from sda_common.storage.names import WITH_COPIES
from sda_common.worker.task import Task

log = structlog.get_logger()


@dataclass(frozen=True)
class Fixity:
    placement: Placement
    budget: Budget | None = None

    @property
    def storages(self) -> Storages:
        return self.placement.storages

    async def check(self, task: Task) -> Changes:
        """Damage is recorded before anything is written, and no copy is ever written over."""

        def meter(chunks: Chunks) -> Chunks:
            return task.track(self.budget(chunks) if self.budget else chunks)

        roles = [role for role in WITH_COPIES if self.storages.of_role(role)]
        good = {role: copy for role in roles if (copy := await self._good_copy_of(role, task, meter))}
        source = next(iter(good.values()), None) or await self._last_resort(task, meter)
        if self.budget and task.file.is_unproven:  # a backup that cannot be made must not keep it from being proven
            await task.save(tasks.add(pipeline.DEEP_CHECK, task.file))
        for role in roles:
            if source and role not in good and self.storages.writable(role):
                await self.placement.provide_copy(task, source.place_in(self.storages), source.storage, role, meter)
        is_deep = task.body == checks.DEEP or (task.file.is_unproven and not self.budget)
        return [
            *changes.update(task.file, checked_at=datetime.now(UTC), check_failed_at=None),
            *([] if source else _ask_for_the_upload(task.file)),
            *(tasks.add(pipeline.DEEP_CHECK, task.file, subject=task.subject) if is_deep else []),
        ]

    async def _good_copy_of(self, role: str, task: Task, meter: Meter) -> Copy | None:
        """One good copy is enough in the archives, and one in the backups, so any others there become unwanted."""
        there = await copies.kept(self.storages.database, task.file.id, role)
        for copy in there:
            if self.budget and role == "archive" and task.file.is_unproven and copy.is_good:
                # The deep check that follows reads it, and an imported archive is too large to be read twice.
                await asyncio.sleep(self.budget.charge(copy.size))
                return copy
            if await copies.read_back(self.storages, task.file, copy, meter):
                if len(there) > 1:
                    await task.save(copies.finish(copy))
                return copy
        # A database or a catalog that has been restored may be older than a repair, a backup or a move.
        reachable = [name for name in self.storages.of_role(role) if not self.storages.troubles.get(name)]
        for copy in await copies.unrecorded(self.storages, reachable, task.file.id):
            if await self._is_the_body(copy, task, meter):
                await task.save(_record_found(task, copy))
                return replace(copy, condition=Condition.GOOD)
        return None

    async def _last_resort(self, task: Task, meter: Meter) -> Copy | None:
        """A copy that was written whole just before its worker died is kept for this case."""
        for copy in await copies.recorded(self.storages.database, task.file.id):
            if not copy.counts and copy.storage in self.storages.names and await self._is_the_body(copy, task, meter):
                return copy
        return None

    async def _is_the_body(self, copy: Copy, task: Task, meter: Meter) -> bool:
        with suppress(Damage):
            await in_thread(bodies.examine, copy.place_in(self.storages), task.file.body, meter)
            return True
        return False


def _record_found(task: Task, copy: Copy) -> Changes:
    note = changes.note(copy.file_id, "copy found", f"{copy.storage}: {copy.key}")
    return copies.begin(task, copy) + copies.finish(copy) + note


def _ask_for_the_upload(file: File) -> Changes:
    log.error("a file has no good copy", file_id=file.id)
    return [] if file.inbox_cleared else tasks.add(pipeline.REPAIR, file)
