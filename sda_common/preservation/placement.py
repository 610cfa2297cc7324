"""Making a new copy of a body, in the first of some storages that is there and has room for it.

A first archiving, a backup, a repair and a move all go the same way: record the attempt, write, and record it as good.
"""

from collections.abc import Sequence
from functools import partial
from uuid import UUID

from prometheus_client import Counter

from sda_common.batches import Batcher
from sda_common.concurrency import in_thread
from sda_common.errors import Outage
from sda_common.files import changes
from sda_common.preservation import copies
from sda_common.preservation.copies import Copy
from sda_common.preservation.storages import Storages
from sda_common.storage import bodies
from sda_common.storage.bodies import Meter, Place
from sda_common.storage.layout import new_body_key
from sda_common.storage.names import WITH_COPIES
from sda_common.worker.task import Task

REPAIRS = Counter("sda_repairs", "Copies that were found damaged or missing, and were made again.", ["storage"])
_BEGIN = "SELECT begin_copies($1, $2, $3, $4, $5, $6, $7)"


class Placement:
    def __init__(self, storages: Storages) -> None:
        self.storages = storages
        self._batchers = {name: Batcher(partial(self._begin_those_that_fit, name)) for name in storages.names}
        for name in storages.writable(*WITH_COPIES):  # a counter that first appears at 1 shows no increase
            REPAIRS.labels(name)

    async def begin_copy(self, task: Task, names: Sequence[str], size: int) -> Copy:
        """Record a pending copy under a new key. Unless the task finishes it, the janitor deletes what was written."""
        refusals = []
        for name in names:
            copy = Copy(task.file.id, name, new_body_key(task.file.id), size=size)
            try:
                self.storages.reach(name, writing=True)
                refusal = await self._batchers[name].submit((copy, task.lease))
            except Outage as outage:
                refusal = str(outage)
            if not refusal:
                # If this worker is frozen, the janitor may drop the record before the object appears.
                task.if_lost += copies.begin(task, copy)
                return copy
            refusals.append(refusal)
        raise Outage("; ".join(refusals) or "every storage for this copy is read-only")

    async def make_copy(self, task: Task, source: Place, names: Sequence[str], meter: Meter) -> Copy:
        """Copy the body and read it back, for `copies.finish`. Raises Damage if the source is not the body."""
        copy = await self.begin_copy(task, names, task.file.body.size)
        await in_thread(bodies.duplicate, source, copy.place_in(self.storages), task.file.body, meter)
        return copy

    async def provide_copy(self, task: Task, source: Place, origin: str, role: str, meter: Meter) -> None:
        """Give the file a good copy in an archive or in a backup, in place of any that it has there."""
        found = await copies.recorded(self.storages.database, task.file.id)
        copy = await self.make_copy(task, source, self.storages.writable(role), meter)
        is_repair = any(each.role == role and each.counts for each in found)
        event, detail = ("copy repaired", f"{copy.storage}, from the {origin}") if is_repair else ("backed up", None)
        await task.save(copies.finish(copy) + changes.note(task.file.id, event, detail))
        if is_repair:
            REPAIRS.labels(copy.storage).inc()

    async def _begin_those_that_fit(self, name: str, wanted: Sequence[tuple[Copy, UUID]]) -> list[str | None]:
        """For each copy, why the storage does not take it, or None."""
        limits = self.storages.max_bytes(name), await in_thread(self.storages[name].room)
        rows = [(copy.key, copy.file_id, copy.size, lease) for copy, lease in wanted]
        fitting = await self.storages.database.for_tasks.fetchval(_BEGIN, name, *limits, *zip(*rows, strict=True))
        if fitting is None:
            return [f"the {name} is closed by a move"] * len(wanted)
        return [
            None if copy.key in fitting else f"the {name} is full: {copy.size:,} bytes do not fit" for copy, _ in wanted
        ]
