"""Making a new copy of an accessioned body from its upload, when the archive has no good one."""

from dataclasses import dataclass

from sda_common import pipeline, tasks
from sda_common.files import changes
from sda_common.preservation.placement import Placement
from sda_common.states import Condition
from sda_common.storage.base import Changed
from sda_common.storage.bodies import Damage, Place
from sda_common.worker.task import Outcome, Task


@dataclass(frozen=True)
class Repairer:
    placement: Placement

    async def repair(self, task: Task) -> Outcome:
        """The body's SHA-256 shows whether the upload is still the right one, so this takes no private key."""
        file = task.file
        if not (file.is_preserved and file.size):
            return Outcome()
        if file.archive_copy != Condition.GOOD:
            upload = Place(self.placement.storages["inbox"], file.inbox_path, offset=file.size - file.body.size)
            try:
                await self.placement.provide_copy(task, upload, "upload", "archive", task.track)
            except (Damage, Changed):
                return Outcome(changes.note(file.id, "not repaired", "the inbox no longer has the upload"))
        return Outcome(tasks.wake(pipeline.CLEAR, file.inbox_path))
