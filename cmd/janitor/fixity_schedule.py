"""Which files' copies are read next, and how fast."""

import time
from dataclasses import dataclass
from datetime import timedelta

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from sda_common.concurrency import sleep
from sda_common.database.connection import Database
from sda_common.database.statements import change
from sda_common.files.records import IS_PRESERVED
from sda_common.preservation.checks import Check
from sda_common.reports.health import HAS_DAMAGE
from sda_common.settings import Settings
from sda_common.storage.base import Chunks
from sda_common.worker.pool import Pool

_LEAST_CHARGE = 2**20  # so that small files, which cost more than their bytes, are spread out too

_FREE = f"""
    {IS_PRESERVED} AND (check_failed_at > now() - '1 day'::interval) IS NOT TRUE
    AND (SELECT true FROM tasks WHERE lease IS NOT NULL AND lock = files.id::text) IS NULL
"""
_WITHOUT_BACKUP = f"""
    SELECT id FROM files WHERE $2 AND {_FREE} AND backup_copy IS NULL AND archive_copy = 'good'
    ORDER BY state_since LIMIT 1
"""
# One copy is known to be bad and the other is not, as when a storage has been replaced.
_REPAIRABLE = f"""
    SELECT id FROM files WHERE $2 AND {_FREE} AND {HAS_DAMAGE} AND (archive_copy = 'good') <> (backup_copy = 'good')
    ORDER BY checked_at LIMIT 1
"""
_DUE = f"""
    SELECT id FROM files WHERE {_FREE} AND coalesce(checked_at, state_since) < now() - $1::interval
    ORDER BY coalesce(checked_at, state_since) LIMIT 1
"""
_NEXT = f"({_DUE}) UNION ({_WITHOUT_BACKUP}) UNION ({_REPAIRABLE})"
_FAILED = "UPDATE files SET check_failed_at = now() WHERE id = $1"


class FixitySettings(Settings):
    model_config = SettingsConfigDict(env_prefix="SDA_FIXITY_")

    interval_days: float = Field(90, gt=0, le=36500, description="How long after its last check a file is due again.")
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

    def __call__(self, chunks: Chunks) -> Chunks:
        for chunk in chunks:
            self._paid_until = max(self._paid_until + max(len(chunk), _LEAST_CHARGE) / self._rate, time.monotonic())
            sleep(self._paid_until - time.monotonic())
            yield chunk


@dataclass(frozen=True)
class Schedule:
    pool: Pool
    database: Database
    check: Check
    interval: timedelta
    has_backup: bool

    async def check_what_is_due(self) -> int:
        """Files that are due, that lack their backup and that can be repaired take turns, so that no kind starves."""
        count = 0
        while due := await self.database.fetch(_NEXT, self.interval, self.has_backup):
            for (file_id,) in due:
                await self.check.require_ready()
                async with self.pool.holding(file_id) as task:
                    if task:
                        outcome = await self.check(task)
                        await task.save(change(_FAILED, file_id) if outcome.remark else outcome.changes)
                        count += not outcome.remark
        return count
