"""Moving one file's copy out of a storage that an operator is emptying."""

from contextlib import suppress
from dataclasses import dataclass

from sda_common.files import changes
from sda_common.preservation import copies, deletion
from sda_common.preservation.copies import Copy
from sda_common.preservation.placement import Placement
from sda_common.storage.base import Locked
from sda_common.storage.bodies import Damage
from sda_common.worker.task import Outcome, Task

_TARGETS = "SELECT name, moving_to FROM storages WHERE name = ANY($1)"


@dataclass(frozen=True)
class Mover:
    placement: Placement

    async def move(self, task: Task) -> Outcome:
        """Make the new copy, read it back, record it, and only then delete the old one. The subject is its storage."""
        storages = self.placement.storages
        [(source, target)] = await storages.database.look_up(_TARGETS, task.subject)
        kept = [copy for copy in await copies.recorded(storages.database, task.file.id) if copy.counts]
        old = [copy for copy in kept if copy.storage == source]
        if not (target and old):
            return Outcome()
        new = await self._copy(task, old + [copy for copy in kept if copy not in old], target)
        if new is None:
            return Outcome(remark="it has no good copy to move")
        await task.save(copies.finish(new) + changes.note(task.file.id, "moved", f"from the {source} to the {target}"))
        for copy in old:
            with suppress(deletion.StillNeeded, Locked):  # its storage is read-only, or the janitor has been first
                await deletion.delete(storages, deletion.Replaced(copy, new))
        return Outcome()

    async def _copy(self, task: Task, sources: list[Copy], target: str) -> Copy | None:
        """From the first source that turns out to be good."""
        storages = self.placement.storages
        for source in sources:
            try:
                return await self.placement.make_copy(task, source.place_in(storages), [target], task.track)
            except Damage as damage:
                await copies.record_damage(storages, source, damage)
        return None
