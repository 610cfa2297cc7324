"""On a standalone node, the messages for Central EGA end here. If the node is automatic, they are answered."""

from contextlib import suppress
from dataclasses import dataclass

from sda_common import orders, pipeline
from sda_common.central.messages import Accession, Ingest, Uploaded, Verified
from sda_common.errors import BadMessage
from sda_common.standalone import StandaloneSettings
from sda_common.worker.task import Outcome, Task


@dataclass(frozen=True)
class Answerer:
    settings: StandaloneSettings

    async def answer(self, task: Task) -> Outcome:
        order = self._order_for(task) if self.settings.standalone_automatic else None
        return Outcome(orders.enter(order, task.inbox_path, "the node", task.correlation_id) if order else [])

    def _order_for(self, task: Task) -> Ingest | Accession | None:
        if task.kind is pipeline.ANNOUNCEMENT:
            with suppress(BadMessage):  # it tells of a rename or a removal
                upload = task.message(Uploaded)
                return Ingest(
                    user=upload.user, filepath=upload.filepath, encrypted_checksums=upload.encrypted_checksums
                )
        if task.kind is pipeline.VERIFIED:
            file = task.message(Verified)
            return Accession(
                user=file.user,
                filepath=file.filepath,
                accession_id=self.settings.new_id(task.inbox_path, file.decrypted_checksums.sha256 or ""),
                decrypted_checksums=file.decrypted_checksums,
            )
        return None
