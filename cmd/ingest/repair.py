"""Making a new copy of an accessioned body from its upload, when the archive has no good one."""

from dataclasses import dataclass
from uuid import UUID

from sda_common.database import files
from sda_common.database.claims import Claims
from sda_common.preservation import copies
from sda_common.preservation.storages import Storages
from sda_common.states import Condition, State
from sda_common.storage.base import Changed
from sda_common.storage.bodies import Damage, Place

_CLEAR_NOW = "UPDATE uploads_to_clear SET due_at = now() WHERE file_id = $1 AND due_at > now()"


@dataclass(frozen=True)
class Repairer:
    claims: Claims
    storages: Storages

    async def repair(self, file_id: UUID) -> None:
        """The body's SHA-256 shows whether the upload is still the right one, so this takes no private key."""
        database = self.storages.database
        async with self.claims.take(file_id, State.READY, State.CANCELLED) as claim:
            file = claim.file
            if not (file.is_preserved and file.size):
                return None
            if file.archive_copy != Condition.GOOD:
                upload = Place(self.storages["inbox"], file.inbox_path, offset=file.size - file.body.size)
                try:
                    await copies.make(self.storages, claim, upload, "archive", "upload", claim.track)
                except (Damage, Changed):
                    why = "the inbox no longer has the upload"
                    return await database.run(lambda sql: files.note(sql, file_id, "not repaired", why, None))
        await database.execute(_CLEAR_NOW, file_id)
