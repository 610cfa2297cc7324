"""Work that only one replica should do at a time."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

from sda_common.concurrency import interrupted_by
from sda_common.database.connection import Database
from sda_common.errors import Obsolete, Outage

_HOLD = """
    INSERT INTO leases (name, token, expires) VALUES ($1, $2, now() + $3)
    ON CONFLICT (name) DO UPDATE SET token = $2, expires = now() + $3 WHERE leases.token = $2 OR leases.expires < now()
    RETURNING true
"""
_RELEASE = "DELETE FROM leases WHERE name = $1 AND token = $2"


async def if_free(database: Database, name: str, lease: timedelta, work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` unless another replica holds the lease. It is cancelled if the lease is lost."""
    token = uuid4()

    async def keep() -> None:
        held = True
        while held:
            await asyncio.sleep(lease.total_seconds() / 4)
            held = await database.fetchval(_HOLD, name, token, lease)

    if not await database.fetchval(_HOLD, name, token, lease):
        return
    try:
        with suppress(Obsolete):
            async with interrupted_by(keep, Obsolete("another replica has taken over")):
                await work()
    finally:
        with suppress(Outage):  # then the lease runs out by itself
            await database.run_once(lambda sql: sql.execute(_RELEASE, name, token))


async def lead(database: Database, name: str, lease: timedelta, work: Callable[[], Awaitable[None]]) -> None:
    """Run endless work whenever this replica holds the lease, and stand by while another does."""
    while True:
        await if_free(database, name, lease, work)
        await asyncio.sleep(min(1, lease.total_seconds() / 4))
