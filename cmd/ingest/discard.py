"""Removing the body and the header of a file that is rejected, erased, or cancelled with no accession ID."""

from contextlib import suppress
from dataclasses import dataclass

from sda_common.files import changes
from sda_common.preservation import copies, deletion
from sda_common.preservation.storages import Storages
from sda_common.states import State
from sda_common.storage.base import Locked
from sda_common.worker.task import Outcome, Task


@dataclass(frozen=True)
class Discarder:
    storages: Storages

    async def discard(self, task: Task) -> Outcome:
        """This starts only when no worker is writing the body. The janitor sees to the copies that are left."""
        file = task.file
        if file.state not in (State.REJECTED, State.CANCELLED) or file.is_protected:
            return Outcome()
        await self.storages.require_current_database(*self.storages.witnesses())
        for copy in await copies.recorded(self.storages.database, file.id):
            if copy.storage in self.storages.witnesses():
                # The janitor was first, or the file has been tried again, or the janitor will try again.
                with suppress(deletion.StillNeeded, Locked):
                    await deletion.delete(self.storages, copy)
        if not file.body_sha256:
            return Outcome()
        forget_body = changes.update(file, body_size=None, body_sha256=None, body_seal=None)
        return Outcome(changes.drop_header(file) + forget_body + changes.note(file.id, "body removed"))
