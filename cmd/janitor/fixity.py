"""Reading every copy of every body again, and mending a bad copy from a good one."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import structlog
from prometheus_client import Counter
from pydantic import Field
from pydantic_settings import SettingsConfigDict

from sda_common.concurrency import in_thread, sleep
from sda_common.database.claims import Claim
from sda_common.errors import Postponed
from sda_common.operations.health import LACKS_BACKUP
from sda_common.runtime.checks import Checks
from sda_common.settings import Settings
from sda_common.states import Condition
from sda_common.storage import copies
from sda_common.storage.base import Chunks, Storage
from sda_common.storage.copies import Absence, Damage, Meter

log = structlog.get_logger()

REPAIRS = Counter("sda_repairs", "Copies that were found damaged or missing, and were made again.", ["storage"])
for _name in ("archive", "backup"):  # a counter that first appears at 1 shows no increase
    REPAIRS.labels(_name)

_LEAST_CHARGE = 2**20  # so that small files, which cost more than their bytes, are spread out too

_FREE = """
    state = 'ready' AND (claim_expires > now() OR check_failed_at > now() - '1 day'::interval) IS NOT TRUE
"""
_WITHOUT_BACKUP = f"SELECT id FROM files WHERE $2 AND {_FREE} AND {LACKS_BACKUP} ORDER BY state_since LIMIT 1"
_DUE = f"""
    SELECT id FROM files WHERE {_FREE} AND coalesce(checked_at, state_since) < now() - $1::interval
    ORDER BY coalesce(checked_at, state_since) LIMIT 1
"""
_NEXT = f"({_DUE}) UNION ({_WITHOUT_BACKUP})"
_FAILED = "UPDATE files SET check_failed_at = now() WHERE id = $1"


class FixitySettings(Settings):
    model_config = SettingsConfigDict(env_prefix="SDA_FIXITY_")

    interval_days: float = Field(90, gt=0, le=36500, description="How long after its last check a file is due again.")
    mb_per_second: float = Field(
        100, gt=0, description="The most that scheduled checks, and the filling of a new backup, may read."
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
class Fixity:
    storages: Mapping[str, Storage]
    """The archive, and the backup if there is one."""
    budget: Meter = iter

    async def check(self, claim: Claim) -> None:
        """Damage is recorded before anything is written, and nothing is written without a good copy."""

        def meter(chunks: Chunks) -> Chunks:
            return claim.track(self.budget(chunks))

        bad = {name: condition for name in self.storages if (condition := await self._flaw_in(name, claim, meter))}
        if source := next((name for name in self.storages if name not in bad), None):
            for name, condition in bad.items():
                await in_thread(copies.duplicate, self.storages[source], self.storages[name], claim.file.body, meter)
                await _record_new_copy(claim, name, source, condition)
            bad.clear()
        else:
            log.error("a file has no good copy", file_id=claim.file.id)
        found = {f"{name}_copy": _settled(bad.get(name, Condition.GOOD)) for name in self.storages}
        await claim.record(
            None, None, checked_at=datetime.now(UTC), check_failed_at=None, **{"backup_copy": None} | found
        )

    async def _flaw_in(self, name: str, claim: Claim, meter: Meter) -> Condition | None:
        column = f"{name}_copy"
        known = getattr(claim.file, column)
        try:
            with suppress(Damage):  # a network's hiccup can look like damage once
                await in_thread(copies.examine, self.storages[name], claim.file.body, meter)
                return None
            await in_thread(copies.examine, self.storages[name], claim.file.body, meter)
        except Damage as damage:
            if known in (None, Condition.PENDING):
                await claim.record(backup_copy=Condition.PENDING)
                return Condition.PENDING
            condition = Condition.MISSING if isinstance(damage, Absence) else Condition.DAMAGED
            if condition != known:
                await claim.record(f"copy {condition}", f"{name}: {damage}", **{column: condition})
                log.warning("found a bad copy", file_id=claim.file.id, storage=name, reason=str(damage))
            return condition
        return None


async def _record_new_copy(claim: Claim, name: str, source: str, was: Condition) -> None:
    if was == Condition.PENDING:
        return await claim.record("backed up", None, backup_copy=Condition.GOOD)
    await claim.record("copy repaired", f"{name}, from the {source}", **{f"{name}_copy": Condition.GOOD})
    REPAIRS.labels(name).inc()


def _settled(condition: Condition) -> Condition:
    """A backup that cannot be made is missing. Were it left pending, it would be tried without end."""
    return Condition.MISSING if condition == Condition.PENDING else condition


@dataclass(frozen=True)
class Schedule:
    checks: Checks
    interval: timedelta
    has_backup: bool

    async def check_what_is_due(self) -> int:
        """Files that lack their backup take turns with those that are due, so that neither kind starves."""
        database, count = self.checks.database, 0
        while due := await database.fetch(_NEXT, self.interval, self.has_backup):
            for (file_id,) in due:
                with suppress(Postponed):
                    if await self.checks.attempt(file_id):
                        await database.execute(_FAILED, file_id)
                    else:
                        count += 1
        return count
