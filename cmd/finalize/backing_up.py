from dataclasses import dataclass
from uuid import UUID

from sda_common.concurrency import in_thread
from sda_common.database.claims import Claims
from sda_common.states import Condition, State
from sda_common.storage import copies
from sda_common.storage.base import Storage
from sda_common.storage.copies import Damage


@dataclass(frozen=True)
class Backup:
    claims: Claims
    archive: Storage
    storage: Storage

    async def make(self, file_id: UUID) -> None:
        """Give a verified file its second copy. If the first turns out to be damaged, have it archived again."""
        async with self.claims.take(file_id, State.VERIFIED) as claim:
            if claim.file.backup_copy == Condition.GOOD:
                return None
            await claim.record(backup_copy=Condition.PENDING)  # so that a cancel clears what a crash leaves
            try:
                await in_thread(copies.duplicate, self.archive, self.storage, claim.file.body, claim.track)
            except Damage as damage:
                return await claim.archive_again(damage)
            await claim.record("backed up", None, backup_copy=Condition.GOOD)
