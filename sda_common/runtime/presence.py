"""A daemon's row in `workers`, by which operators see who is running."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from sda_common.database.connection import Database
from sda_common.errors import Outage

_SECONDS = 2
_SECONDS_WHILE_WAITING = 0.3

_REPORT = """
    INSERT INTO workers (name, daemon, waiting_for, keys) VALUES ($1, $2, $3, $4)
    ON CONFLICT (name) DO UPDATE SET seen_at = now(), waiting_for = $3, keys = $4
"""
_LEAVE = "DELETE FROM workers WHERE name = $1"


async def report(
    database: Database, worker: str, daemon: str, keys: list[str], troubles: Callable[[], dict[str, str]]
) -> None:
    try:
        while True:
            waiting_for = "; ".join(f"{name}: {trouble}" for name, trouble in troubles().items())
            await database.execute(_REPORT, worker, daemon, waiting_for or None, keys)
            await asyncio.sleep(_SECONDS_WHILE_WAITING if waiting_for else _SECONDS)
    finally:
        with suppress(Outage):
            await database.run_once(lambda sql: sql.execute(_LEAVE, worker))
