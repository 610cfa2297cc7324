"""Reading every copy of a body again, and making a new copy from a good one wherever there is none."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import structlog

from sda_common.concurrency import in_thread
from sda_common.database import files, outbox
from sda_common.database.claims import Claim
from sda_common.database.connection import Sql
from sda_common.messaging.messages import Rearchive
from sda_common.preservation import copies
from sda_common.preservation.copies import Copy
from sda_common.preservation.storages import Storages
from sda_common.states import Condition
from sda_common.storage import bodies
from sda_common.storage.base import Chunks
from sda_common.storage.bodies import Damage, Meter

log = structlog.get_logger()


@dataclass(frozen=True)
class Fixity:
    storages: Storages
    names: Sequence[str]
    """Of the storages that are each to hold a copy: the archive, and the backup if there is one."""
    budget: Meter = iter

    async def check(self, claim: Claim) -> None:
        """Damage is recorded before anything is written, and no copy is ever written over."""

        def meter(chunks: Chunks) -> Chunks:
            return claim.track(self.budget(chunks))

        good = {name: copy for name in self.names if (copy := await self._good_copy_in(name, claim, meter))}
        source = next(iter(good.values()), None) or await self._last_resort(claim, meter)
        if source is None:
            await self._ask_for_the_upload(claim)
        else:
            for name in self.names:
                if name not in good:
                    await copies.make(self.storages, claim, source.place_in(self.storages), name, source.storage, meter)
        await claim.record(None, None, checked_at=datetime.now(UTC), check_failed_at=None)

    async def _good_copy_in(self, name: str, claim: Claim, meter: Meter) -> Copy | None:
        """One good copy is enough for a storage, so any others there become unwanted."""
        there = [copy for copy in await copies.within_reach(self.storages, claim.file.id) if copy.storage == name]
        for copy in there:
            if await copies.read_back(self.storages, claim.file, copy, meter):
                if len(there) > 1:
                    await claim.transact(lambda sql: copies.finish(sql, copy))  # noqa: B023
                return copy
        # A database or a catalog that has been restored may be older than a repair or a backup.
        for copy in await copies.unrecorded(self.storages, name, claim.file.id):
            if await self._is_the_body(copy, claim, meter):
                await claim.transact(lambda sql: _record_found(sql, claim, copy))  # noqa: B023
                return replace(copy, condition=Condition.GOOD)
        return None

    async def _last_resort(self, claim: Claim, meter: Meter) -> Copy | None:
        """A copy that was written whole just before its worker died is kept for this case."""
        for copy in await copies.recorded(self.storages.database, claim.file.id):
            if not copy.counts and copy.storage in self.names and await self._is_the_body(copy, claim, meter):
                return copy
        return None

    async def _is_the_body(self, copy: Copy, claim: Claim, meter: Meter) -> bool:
        with suppress(Damage):
            await in_thread(bodies.examine, copy.place_in(self.storages), claim.file.body, meter)
            return True
        return False

    async def _ask_for_the_upload(self, claim: Claim) -> None:
        file = claim.file
        log.error("a file has no good copy", file_id=file.id)
        if not file.inbox_cleared:
            repair = Rearchive(file_id=file.id)
            await claim.transact(lambda sql: outbox.send(sql, repair, file.correlation_id, file_id=file.id))


async def _record_found(sql: Sql, claim: Claim, copy: Copy) -> None:
    await copies.begin(sql, claim, copy)
    await copies.finish(sql, copy)
    await files.note(sql, copy.file_id, "copy found", f"{copy.storage}: {copy.key}", None)
