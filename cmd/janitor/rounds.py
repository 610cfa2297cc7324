import asyncio
from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta

import structlog
from prometheus_client import Counter
from pydantic import Field
from pydantic_settings import SettingsConfigDict

from sda_common.errors import DatabaseIsOlder, Outage, describe
from sda_common.settings import Settings

log = structlog.get_logger()

Chore = Callable[[], Awaitable[int]]
"""Returns how many things it has put right."""

ROUNDS = Counter("sda_janitor_rounds", "Rounds of each chore, by how they ended.", ["chore", "outcome"])
MENDED = Counter("sda_janitor_mended", "Things that each chore has put right.", ["chore"])


class JanitorSettings(Settings):
    model_config = SettingsConfigDict(env_prefix="SDA_JANITOR_")

    interval_seconds: float = Field(10, gt=0, description="The pause between two rounds of a chore.")
    redrive_seconds: float = Field(
        60,
        gt=0,
        description="How long a message may be on its way out of a link's queue that looks empty. "
        "If the broker loses its data, younger ones are sent again.",
    )
    ask_again_hours: float = Field(
        24, gt=0, description="How long an accession is awaited before it is asked for again."
    )
    retention_days: float = Field(
        90, gt=0, le=36500, description="How long finished tasks and journal entries are kept."
    )
    catalog_hours: float = Field(
        24,
        gt=0,
        le=10**5,
        description="How often a catalog is written, if it has a place. Three days without one raise an alert.",
    )
    catalog_pause_seconds: float = Field(
        30, ge=0, description="A change to a dataset brings the next catalog forward, but to no sooner than this."
    )
    catalogs_kept: int = Field(30, ge=1, description="How many are kept. The last one of each interval is preferred.")

    @property
    def catalog_interval(self) -> timedelta:
        return timedelta(hours=self.catalog_hours)

    @property
    def redrive(self) -> timedelta:
        return timedelta(seconds=self.redrive_seconds)

    @property
    def ask_again(self) -> timedelta:
        return timedelta(hours=self.ask_again_hours)

    @property
    def retention(self) -> timedelta:
        return timedelta(days=self.retention_days)


async def do_rounds(chores: Mapping[str, Chore], pause_seconds: float) -> None:
    """Each chore has its own loop, so one that hangs or fails holds up no other."""

    async def repeat(name: str, chore: Chore) -> None:
        while True:
            outcome = "failed"
            try:
                if count := await chore():
                    MENDED.labels(name).inc(count)
                    log.info("chore done", chore=name, count=count)
                outcome = "done"
            except (Outage, DatabaseIsOlder) as hindrance:
                log.debug("a chore has to wait", chore=name, reason=describe(hindrance))
            except Exception:
                log.exception("a chore failed", chore=name)
            ROUNDS.labels(name, outcome).inc()
            await asyncio.sleep(pause_seconds)

    async with asyncio.TaskGroup() as loops:
        for name, chore in chores.items():
            loops.create_task(repeat(name, chore))
