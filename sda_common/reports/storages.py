"""The storages: what each holds, how much more fits, and whether the daemons reach it."""

from typing import Literal

from asyncpg import Record
from pydantic import BaseModel

from sda_common.database.connection import Database
from sda_common.reports import workers
from sda_common.reports.workers import Worker
from sda_common.storage.names import WITH_COPIES, in_order, prefix_of

_LITTLE_ROOM = 10**9
"""A storage is shown as full once it is this near to its maximum, and within a hundredth of it."""

_LIST = """
    SELECT name, role, location, endpoint, read_only, max_bytes, is_set, free_bytes, moving_to, copies, bytes, used
    FROM storages, LATERAL (
        SELECT coalesce(sum(copies) FILTER (WHERE part = 'kept'), 0)::bigint AS copies,
            coalesce(sum(bytes) FILTER (WHERE part = 'kept'), 0)::bigint AS bytes,
            coalesce(sum(bytes), 0)::bigint AS used
        FROM copy_tallies WHERE storage = name
    ) AS sums WHERE location IS NOT NULL OR copies > 0
"""


class StorageView(BaseModel):
    name: str
    role: str
    location: str | None
    read_only: bool
    moving_to: str | None
    """While this is set, it takes no new copies."""
    health: Literal["ok", "full", "away", "unknown"]
    trouble: str | None
    copies: int | None
    """None for the inbox and the catalogs, as are the bytes."""
    bytes: int | None
    max_bytes: int | None
    room: int | None
    """The bytes that still fit. None for a bucket without a maximum."""

    @property
    def takes_new_copies(self) -> bool:
        return not (self.read_only or self.moving_to or self.health == "full")

    @property
    def use(self) -> str:
        if self.moving_to:
            return f"moving to {self.moving_to}" if self.copies else "emptied"
        return "read-only" if self.read_only else "in use"


async def list_storages(database: Database) -> list[StorageView]:
    live = await workers.live(database)
    return [_view_of(row, live) for row in sorted(await database.fetch(_LIST), key=lambda row: in_order(row["name"]))]


def _view_of(row: Record, live: list[Worker]) -> StorageView:
    name, room = row["name"], _room_in(row)
    troubles = {worker.daemon: worker.troubles[name] for worker in live if name in worker.troubles}
    if not row["is_set"]:
        troubles["janitor"] = f"{prefix_of(name)}LOCATION is not set"
    # This daemon uses the storage and never calls it unusable for being full.
    observer = "ingest" if name == "inbox" else "janitor"
    is_full = room is not None and room <= min((row["max_bytes"] or 0) // 100, _LITTLE_ROOM) and not row["read_only"]
    return StorageView(
        **{**row, **({} if row["role"] in WITH_COPIES else {"copies": None, "bytes": None})},
        health=_health(observer in troubles or (bool(troubles) and not is_full), is_full, observer, live),
        trouble=next((f"sda-{daemon}: {trouble}" for daemon, trouble in troubles.items()), None),
        room=room,
    )


def _health(
    is_away: bool, is_full: bool, observer: str, live: list[Worker]
) -> Literal["ok", "full", "away", "unknown"]:
    if is_away:
        return "away"
    if all(worker.daemon != observer for worker in live):
        return "unknown"
    return "full" if is_full else "ok"


def _room_in(row: Record) -> int | None:
    if row["read_only"]:
        return 0
    below_the_maximum = None if row["max_bytes"] is None else max(row["max_bytes"] - row["used"], 0)
    return min((each for each in (below_the_maximum, row["free_bytes"]) if each is not None), default=None)
