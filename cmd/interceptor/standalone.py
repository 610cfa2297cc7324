"""On a standalone node, the messages for Central EGA end here. If the node is automatic, they are answered."""

from contextlib import suppress
from dataclasses import dataclass

from sda_common import orders, pipeline
from sda_common.central.messages import Accession, Ingest, Renamed, Uploaded, Verified
from sda_common.database.connection import Database
from sda_common.errors import BadMessage, Postponed
from sda_common.standalone import StandaloneSettings
from sda_common.states import State
from sda_common.worker.task import Outcome, Task


@dataclass(frozen=True)
class Answerer:
    database: Database
    settings: StandaloneSettings

    async def answer(self, task: Task) -> Outcome:
        order = await self._order_for(task) if self.settings.standalone_automatic else None
        return Outcome(orders.enter(order, task.inbox_path, "the node", task.correlation_id) if order else [])

    async def _order_for(self, task: Task) -> Ingest | Accession | None:
        if task.kind is pipeline.ANNOUNCEMENT:
            with suppress(BadMessage):
                upload = task.message(Uploaded)
                return Ingest(
                    user=upload.user, filepath=upload.filepath, encrypted_checksums=upload.encrypted_checksums
                )
            with suppress(BadMessage):
                renamed = task.message(Renamed)
                if await self._was_renamed_before_it_was_archived(task):
                    return Ingest(user=renamed.user, filepath=renamed.filepath)
        if task.kind is pipeline.VERIFIED:
            file = task.message(Verified)
            return Accession(
                user=file.user,
                filepath=file.filepath,
                accession_id=self.settings.new_id(task.inbox_path, file.decrypted_checksums.sha256 or ""),
                decrypted_checksums=file.decrypted_checksums,
            )
        return None

    async def _was_renamed_before_it_was_archived(self, task: Task) -> bool:
        """Ingest then looks for the upload under its old name in vain, so it is ordered again under the new one."""
        state = await self.database.fetchval("SELECT state FROM files WHERE id = $1", task.file_id)
        if state == State.SUBMITTED:
            raise Postponed("ingest may still be reading the upload under its old name")
        return state in (State.UPLOADED, State.REJECTED)
