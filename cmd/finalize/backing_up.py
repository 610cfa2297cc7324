from dataclasses import dataclass
from uuid import UUID

from sda_common.database.claims import Claim, Claims
from sda_common.preservation import copies
from sda_common.preservation.storages import Storages
from sda_common.states import Condition, State
from sda_common.storage.bodies import Damage


@dataclass(frozen=True)
class Backup:
    claims: Claims
    storages: Storages

    async def make(self, file_id: UUID) -> None:
        """Give a verified file its second copy. If the first turns out to be damaged, have it archived again."""
        async with self.claims.take(file_id, State.VERIFIED) as claim:
            if claim.file.backup_copy == Condition.GOOD:
                return
            try:
                await self._copy(claim)
            except Damage as damage:
                await claim.archive_again(damage)

    async def _copy(self, claim: Claim) -> None:
        first = await copies.archived(self.storages, claim.file.id)
        try:
            await copies.make(self.storages, claim, first.place_in(self.storages), "backup", "archive", claim.track)
        except Damage as damage:
            await copies.record_damage(self.storages, first, damage)
            raise
