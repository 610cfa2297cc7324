"""Making the second copy, which a file needs before it is ready."""

from dataclasses import dataclass

from sda_common import pipeline, tasks
from sda_common.files import changes
from sda_common.preservation import copies
from sda_common.preservation.placement import Placement
from sda_common.states import Condition
from sda_common.storage.bodies import Damage
from sda_common.worker.task import Outcome, Task


@dataclass(frozen=True)
class Backup:
    placement: Placement

    async def back_up(self, task: Task) -> Outcome:
        """Give a verified file its second copy. If the first turns out to be damaged, have it archived again."""
        if task.file.backup_copy != Condition.GOOD and self.placement.storages.writable("backup"):
            try:
                await self._copy(task)
            except Damage as damage:
                return Outcome(changes.archive_again(task.file, damage))
        return Outcome(tasks.wake(pipeline.ACCESSION, task.file.inbox_path))

    async def _copy(self, task: Task) -> None:
        storages = self.placement.storages
        first = await copies.archived(storages.database, task.file.id)
        try:
            await self.placement.provide_copy(task, first.place_in(storages), first.storage, "backup", task.track)
        except Damage as damage:
            await copies.record_damage(storages, first, damage)
            raise
