"""Removing the body and the header of a file that is rejected, erased, or cancelled with no accession ID."""

from contextlib import suppress
from dataclasses import dataclass

from sda_common.database import files
from sda_common.database.claims import Claims
from sda_common.database.connection import Sql
from sda_common.database.files import File
from sda_common.messaging.envelope import Envelope
from sda_common.messaging.messages import Discard
from sda_common.preservation import copies, deletion
from sda_common.preservation.storages import Storages
from sda_common.states import State


@dataclass(frozen=True)
class Discarder:
    claims: Claims
    storages: Storages

    async def discard(self, message: Discard, _: Envelope) -> None:
        """The claim waits out a worker that is still writing. The janitor sees to the copies in the backup."""
        async with self.claims.take(message.file_id, State.REJECTED, State.CANCELLED) as claim:
            if claim.file.is_protected:
                return
            await self.storages.require_current_database("archive")
            for copy in await copies.recorded(self.storages.database, message.file_id):
                if copy.storage in self.storages.names:
                    with suppress(deletion.StillNeeded):  # the janitor was first, or the file has been tried again
                        await deletion.delete(self.storages, copy)
            await claim.finish(_forget_body)


async def _forget_body(sql: Sql, file: File) -> None:
    if file.body_sha256:
        await files.drop_header(sql, file)
        await files.update(sql, file, body_size=None, body_sha256=None, body_seal=None)
        await files.note(sql, file.id, "body removed", None, None)
