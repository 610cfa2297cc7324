"""Reading every copy of a body again, and making a new copy from a good one wherever there is none."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import structlog

from sda_common import pipeline, tasks
from sda_common.concurrency import in_thread
from sda_common.database.statements import Changes
from sda_common.files import changes
from sda_common.files.records import File
from sda_common.preservation import checks, copies
from sda_common.preservation.copies import Copy
from sda_common.preservation.storages import Storages
from sda_common.states import Condition
from sda_common.storage import bodies
from sda_common.storage.base import Chunks
from sda_common.storage.bodies import Damage, Meter
from sda_common.worker.task import Task

log = structlog.get_logger()


@dataclass(frozen=True)
class Fixity:
    storages: Storages
    names: Sequence[str]
    """Of the storages that are each to hold a copy: the archive, and the backup if there is one."""
    budget: Meter = iter

    async def check(self, task: Task) -> Changes:
        """Damage is recorded before anything is written, and no copy is ever written over."""

        def meter(chunks: Chunks) -> Chunks:
            return task.track(self.budget(chunks))

        good = {name: copy for name in self.names if (copy := await self._good_copy_in(name, task, meter))}
        source = next(iter(good.values()), None) or await self._last_resort(task, meter)
        for name in self.names:
            if source and name not in good:
                await copies.make(self.storages, task, source.place_in(self.storages), name, source.storage, meter)
        return [
            *changes.update(task.file, checked_at=datetime.now(UTC), check_failed_at=None),
            *([] if source else _ask_for_the_upload(task.file)),
            *(tasks.add(pipeline.DEEP_CHECK, task.file, subject=task.subject) if task.body == checks.DEEP else []),
        ]

    async def _good_copy_in(self, name: str, task: Task, meter: Meter) -> Copy | None:
        """One good copy is enough for a storage, so any others there become unwanted."""
        there = [copy for copy in await copies.within_reach(self.storages, task.file.id) if copy.storage == name]
        for copy in there:
            if await copies.read_back(self.storages, task.file, copy, meter):
                if len(there) > 1:
                    await task.save(copies.finish(copy))
                return copy
        # A database or a catalog that has been restored may be older than a repair or a backup.
        for copy in await copies.unrecorded(self.storages, name, task.file.id):
            if await self._is_the_body(copy, task, meter):
                await task.save(_record_found(task, copy))
                return replace(copy, condition=Condition.GOOD)
        return None

    async def _last_resort(self, task: Task, meter: Meter) -> Copy | None:
        """A copy that was written whole just before its worker died is kept for this case."""
        for copy in await copies.recorded(self.storages.database, task.file.id):
            if not copy.counts and copy.storage in self.names and await self._is_the_body(copy, task, meter):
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
