"""Doing the checks of files that `sda fixity check` waits for. Replicas share them by their claims."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from uuid import UUID

import structlog

from sda_common.database.claims import Claim, Claims
from sda_common.database.connection import Database
from sda_common.errors import Obsolete, Outage, Postponed, describe
from sda_common.states import State

log = structlog.get_logger()

_SECONDS_WHILE_IDLE = 1

# The newest run comes first, so that a look at one file does not wait for days behind the whole archive.
_NEXT = """
    SELECT run, file_id FROM wanted_checks WHERE daemon = $1 AND error IS NULL
    AND NOT EXISTS (SELECT FROM files WHERE id = file_id AND claim_expires > now())
    ORDER BY asked_at DESC LIMIT 1
"""
_DONE = """
    WITH passed AS (
        UPDATE wanted_checks SET daemon = 'verify'
        WHERE (run, file_id, daemon) = ($1, $2, $3) AND deep AND $3 <> 'verify'
        RETURNING 1
    )
    DELETE FROM wanted_checks WHERE (run, file_id, daemon) = ($1, $2, $3) AND NOT EXISTS (TABLE passed)
"""
_FAILED = "UPDATE wanted_checks SET error = $3 WHERE (run, file_id) = ($1, $2)"


@dataclass(frozen=True)
class Checks:
    database: Database
    claims: Claims
    require_ready: Callable[[], Awaitable[None]]
    """Raises Outage if something that every check needs is away."""
    check: Callable[[Claim], Awaitable[None]]

    async def serve(self, daemon: str) -> None:
        while True:
            try:
                while wanted := await self.database.fetch(_NEXT, daemon):
                    [(run, file_id)] = wanted
                    error = await self.attempt(file_id)
                    await self.database.execute(_FAILED if error else _DONE, run, file_id, error or daemon)
                await asyncio.sleep(_SECONDS_WHILE_IDLE)
            except Postponed:
                await asyncio.sleep(0.01)  # another worker has just taken it
            except Outage:
                await asyncio.sleep(_SECONDS_WHILE_IDLE)

    async def attempt(self, file_id: UUID) -> str | None:
        """Return what kept this one file from being checked. Raises Outage if a whole storage is away."""
        await self.require_ready()
        try:
            async with self.claims.take(file_id, State.READY, State.CANCELLED) as claim:
                if claim.file.is_preserved:
                    await self.check(claim)
        except Obsolete:
            pass
        except Postponed:
            raise
        except Exception as error:
            await self.require_ready()
            log.warning("cannot check a file", file_id=file_id, error=error)
            return describe(error)
        return None
