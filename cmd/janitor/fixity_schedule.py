"""Which files' copies are read next, and how fast."""

import time
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from sda_common.concurrency import sleep
from sda_common.database.statements import change
from sda_common.files.records import IS_PRESERVED, IS_PROVEN, IS_UNPROVEN
from sda_common.preservation.checks import Check
from sda_common.preservation.storages import Storages
from sda_common.reports.health import HAS_DAMAGE
from sda_common.settings import Settings
from sda_common.storage.base import Chunks
from sda_common.storage.names import WITH_COPIES
from sda_common.worker.pool import Pool

_LEAST_CHARGE = 2**20  # so that small files, which cost more than their bytes, are spread out too

_SECONDS_PER_PAGE = 10
_MOST_AWAITING_VERIFY = 128
_PAGE = "LIMIT 50"

# $1 is the interval, $3 the storages that are away, and $2 and $4 whether a backup and an archive take new copies.
_CAN_BE_CHECKED = f"""
    {IS_PRESERVED} AND (check_failed_at > now() - '1 day'::interval) IS NOT TRUE
    AND (SELECT true FROM tasks WHERE lease IS NOT NULL AND lock = files.id::text) IS NULL
    AND (cardinality($3::text[]) = 0 OR (
        SELECT true FROM copies WHERE file_id = files.id AND storage = ANY($3) AND NOT unwanted LIMIT 1
    ) IS NULL)
"""
_DUE = f"""
    SELECT id FROM files WHERE {_CAN_BE_CHECKED} AND {IS_PROVEN}
    AND coalesce(checked_at, state_since) < now() - $1::interval
    ORDER BY coalesce(checked_at, state_since) {_PAGE}
"""
_WITHOUT_BACKUP = f"""
    SELECT id FROM files WHERE $2 AND {_CAN_BE_CHECKED} AND backup_copy IS NULL AND archive_copy = 'good'
    ORDER BY state_since {_PAGE}
"""
# One copy is known to be bad and the other is not, as when a storage has been replaced.
_REPAIRABLE = f"""
    SELECT id FROM files WHERE {_CAN_BE_CHECKED} AND {HAS_DAMAGE} AND (archive_copy = 'good') <> (backup_copy = 'good')
    AND CASE archive_copy WHEN 'good' THEN $2 ELSE $4 END ORDER BY checked_at {_PAGE}
"""
# Verify reads outside the budget, so it must not be left with a backlog to go through at full speed.
_UNPROVEN = f"""
    SELECT id FROM files WHERE {_CAN_BE_CHECKED} AND {IS_UNPROVEN} AND (
        checked_at IS NULL OR checked_at < now() - CASE WHEN {HAS_DAMAGE} THEN $1 ELSE least($1, '1 day') END
    ) AND (SELECT count(*) FROM tasks WHERE status = 'open' AND kind = 'deep_check') < {_MOST_AWAITING_VERIFY}
    ORDER BY checked_at NULLS FIRST {_PAGE}
"""
_TURNS = " UNION ALL ".join(
    f"SELECT id, row_number() OVER () AS turn FROM ({each}) AS page"
    for each in (_DUE, _WITHOUT_BACKUP, _REPAIRABLE, _UNPROVEN)
)
_NEXT = f"SELECT id FROM ({_TURNS}) AS turns GROUP BY id ORDER BY min(turn)"
_FAILED = "UPDATE files SET check_failed_at = now() WHERE id = $1"


class FixitySettings(Settings):
    model_config = SettingsConfigDict(env_prefix="SDA_FIXITY_")

    interval_days: float = Field(
        90,
        gt=0,
        le=36500,
        description="How long after its last check a file is due again. After 180 days it raises an alert.",
    )
    mb_per_second: float = Field(
        100, gt=0, description="The most that scheduled checks, repairs and the filling of a new backup may read."
    )

    @property
    def interval(self) -> timedelta:
        return timedelta(days=self.interval_days)


class Budget:
    """Slows reading down to a rate. Time that has gone unused is not saved up."""

    def __init__(self, bytes_per_second: float) -> None:
        self._rate = bytes_per_second
        self._paid_until = 0.0

    def charge(self, size: int, *, begins_a_file: bool = True) -> float:
        """Returns the seconds to wait before so many bytes are read."""
        charged = max(size, _LEAST_CHARGE) if begins_a_file else size
        self._paid_until = max(self._paid_until + charged / self._rate, time.monotonic())
        return self._paid_until - time.monotonic()

    def __call__(self, chunks: Chunks) -> Chunks:
        for number, chunk in enumerate(chunks):
            sleep(self.charge(len(chunk), begins_a_file=number == 0))
            yield chunk


@dataclass(frozen=True)
class Schedule:
    pool: Pool
    storages: Storages
    check: Check
    interval: timedelta

    async def check_what_is_due(self) -> int:
        """Files that are due, lack their backup, can be repaired or are unproven take turns, so none starves."""
        count = 0
        while due := await self._next_files():
            until = time.monotonic() + _SECONDS_PER_PAGE
            for file_id in due:
                await self.check.require_ready()
                count += await self._check(file_id)
                if time.monotonic() > until:
                    break
        for name in self.storages.of_role(*WITH_COPIES):
            self.storages.reach(name)  # the round counts as failed while a storage's files have to be left out
        return count

    async def _next_files(self) -> list[UUID]:
        storages = self.storages
        away = {name for name in storages.of_role(*WITH_COPIES) if storages.troubles.get(name)}
        has_archive, has_backup = (bool(set(storages.writable(role)) - away) for role in WITH_COPIES)
        return [row["id"] for row in await storages.database.fetch(_NEXT, self.interval, has_backup, away, has_archive)]

    async def _check(self, file_id: UUID) -> bool:
        async with self.pool.holding(file_id) as task:
            if task:
                outcome = await self.check(task)
                await task.save(change(_FAILED, file_id) if outcome.remark else outcome.changes)
                return not outcome.remark
        return False
