from contextlib import suppress
from dataclasses import dataclass

from ingest.archiving import Archiver
from ingest.orders import Orders
from ingest.repair import Repairer
from sda_common.database import files
from sda_common.database.connection import Database
from sda_common.errors import Obsolete, Postponed
from sda_common.messaging.envelope import Envelope
from sda_common.messaging.messages import Cancel, Ingest, Rearchive
from sda_common.states import State


@dataclass(frozen=True)
class Handlers:
    database: Database
    orders: Orders
    archiver: Archiver
    repairer: Repairer

    async def ingest(self, _: Ingest, envelope: Envelope) -> None:
        """Archive the upload that Central EGA asks for, or if that has been done, answer again."""
        file = await self.orders.apply_up_to(envelope.journal_id)
        if file is None:
            return
        correlation_id = envelope.correlation_id or file.correlation_id
        if file.state == State.SUBMITTED:
            with suppress(Obsolete):
                await self.archiver.archive(file.id)
            if correlation_id == file.correlation_id:  # whatever becomes of the file answers this message
                return
        if file.state in (State.SUBMITTED, State.ARCHIVED):
            raise Postponed("the answer will be repeated once there is one")
        await self.database.run(lambda sql: files.answer(sql, file, correlation_id))

    async def cancel(self, _: Cancel, envelope: Envelope) -> None:
        await self.orders.apply_up_to(envelope.journal_id)

    async def rearchive(self, message: Rearchive, _: Envelope) -> None:
        """Copy a body from the inbox once more: for a file that is on its way, or for one that has no good copy."""
        try:
            await self.archiver.archive(message.file_id)
        except Obsolete:
            await self.repairer.repair(message.file_id)
