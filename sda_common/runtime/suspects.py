"""Finds the message that kills workers, without blaming those that only ran beside it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import UUID

from sda_common.database.connection import Database
from sda_common.errors import Failure, NodeProblem, Postponed
from sda_common.messaging.envelope import Envelope

_EARLY_DEATH, _LATE_DEATH = 4, 1

_POINTS = "SELECT coalesce(max(points), 0) FROM suspects WHERE message_id = $1"
_ADD = """
    INSERT INTO suspects (message_id, points) VALUES ($1, greatest($2, 0))
    ON CONFLICT (message_id) DO UPDATE SET points = greatest(suspects.points + $2, 0), last_at = now()
"""


class Suspects:
    """A run gives its message points and takes them back at its end, so they stay only if the worker dies.

    Messages that have points take turns, which leaves the culprit to die alone. A turn ends after a probation,
    since a long job must not hold up the rest; a death after that says less about it, and costs fewer points.
    """

    def __init__(self, database: Database, max_deaths: int, probation_seconds: float) -> None:
        self._database = database
        self._max_points = max_deaths * _EARLY_DEATH
        self._probation_seconds = probation_seconds
        self._on_probation: set[UUID] = set()

    @asynccontextmanager
    async def watching(self, envelope: Envelope) -> AsyncIterator[None]:
        points, at_stake = await self._database.fetchval(_POINTS, envelope.id), _EARLY_DEATH
        if points >= self._max_points:
            await self._database.execute(_ADD, envelope.id, -points)  # so that a replay starts afresh
            raise Failure(NodeProblem.KILLS_WORKER)
        if points and self._on_probation:
            raise Postponed("workers have died with this message and with another, so the two take turns", 10)

        async def pass_probation() -> None:
            nonlocal at_stake
            await asyncio.sleep(self._probation_seconds)
            at_stake = _LATE_DEATH
            await asyncio.shield(self._database.execute(_ADD, envelope.id, _LATE_DEATH - _EARLY_DEATH))
            self._on_probation.discard(envelope.id)

        if points:
            self._on_probation.add(envelope.id)
        probation = asyncio.create_task(pass_probation())
        try:
            await self._database.execute(_ADD, envelope.id, at_stake)
            yield
        finally:
            probation.cancel()
            self._on_probation.discard(envelope.id)
            await self._database.execute(_ADD, envelope.id, -at_stake)
