"""A claim gives one worker a file for as long as it keeps renewing its lease. It holds no transaction open."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any
from uuid import UUID, uuid4

import structlog
from prometheus_client import Counter

from sda_common.concurrency import interrupted_by
from sda_common.database import files
from sda_common.database.connection import Database, Sql
from sda_common.database.files import COLUMNS, File
from sda_common.errors import Failure, NodeProblem, Obsolete, Postponed, Rejection
from sda_common.states import State
from sda_common.storage.base import Chunks
from sda_common.storage.bodies import Damage

log = structlog.get_logger()

BYTES = Counter("sda_read_bytes", "Bytes of files that have been read, by the state that they were in.", ["state"])

_TAKE = f"""
    UPDATE files
    SET claim_id = $3, claim_worker = $4, claim_started = now(), claim_expires = now() + $5,
        claim_renewed = now(), claim_progress = 0, claim_progressed = now()
    WHERE id = $1 AND state = ANY($2)
    AND (claim_id IS NULL OR claim_id = $3 OR claim_expires < now() AND claim_renewed IS NULL)
    RETURNING {COLUMNS}
"""
# A lease may have run out only because the database was away, so its holder gets a last call before a takeover.
_LAST_CALL = """
    UPDATE files SET claim_renewed = NULL, claim_expires = now() + $2
    WHERE id = $1 AND claim_expires < now() AND claim_renewed IS NOT NULL
"""
_HOLDER = "SELECT claim_worker, claim_expires - now() AS remaining FROM files WHERE id = $1 AND state = ANY($2)"
_RENEW = """
    UPDATE files
    SET claim_expires = now() + $4, claim_renewed = now(), claim_progress = $5,
        claim_progressed = CASE claim_progress WHEN $5 THEN claim_progressed ELSE now() END
    WHERE id = $1 AND claim_id = $2 AND state = $3
    RETURNING true
"""
_UNCLAIMED = dict.fromkeys(
    f"claim_{part}" for part in ("id", "worker", "started", "expires", "renewed", "progress", "progressed")
)
_RELEASE = f"""
    UPDATE files SET {", ".join(f"{name} = NULL" for name in _UNCLAIMED)} WHERE id = $1 AND claim_id = $2
    RETURNING state
"""
_LOCK = "SELECT true FROM files WHERE id = $1 AND claim_id = $2 AND state = $3 FOR NO KEY UPDATE"
_RECORD = """
    WITH changed AS (
        UPDATE files SET {} WHERE id = $1 AND claim_id = $2 AND state = $3 RETURNING id
    ), logged AS (
        INSERT INTO events (file_id, event, detail) SELECT id, $4, $5 FROM changed WHERE $4::text IS NOT NULL
    )
    SELECT true FROM changed
"""
MAX_REPAIRS = 3
_MAX_RENEWAL_SECONDS = 1  # a renewal is also how a worker learns of a cancel


def _lost() -> Postponed:
    return Postponed("the file was cancelled or taken over while it was worked on", at_most_seconds=1)


class Claim:
    def __init__(self, database: Database, file: File, lease: timedelta) -> None:
        self.file = file
        self._database = database
        self._lease = lease
        self._progress = 0
        self._finishing = False
        self._released = False

    def track(self, chunks: Chunks) -> Chunks:
        """Count the chunks as the job's progress."""
        self._progress, counter = 0, BYTES.labels(self.file.state)
        for chunk in chunks:
            self._progress += len(chunk)
            counter.inc(len(chunk))
            yield chunk

    async def advance(self, state: State, **columns: object) -> None:
        """Move the file on and release the claim, in one statement, unless the file is no longer this worker's."""
        self._finishing = True
        try:
            await self._database.run(lambda sql: files.move(sql, self.file, state, **_UNCLAIMED, **columns))
        except Obsolete:
            raise _lost() from None
        self._released = True

    async def finish(self, write: Callable[[Sql, File], Awaitable[object]]) -> None:
        """Like advance, for a last write that takes a transaction. It is given the file."""

        async def fenced(sql: Sql) -> None:
            if await sql.fetchval(_RELEASE, self.file.id, self.file.claim_id) != self.file.state:
                raise _lost()
            await write(sql, replace(self.file, claim_id=None))

        self._finishing = True
        await self._database.transact(fenced)
        self._released = True

    async def transact(self, write: Callable[[Sql], Awaitable[object]]) -> None:
        """Run a transaction with the file's row locked, unless the file is no longer this worker's."""

        async def fenced(sql: Sql) -> None:
            if not await sql.fetchval(_LOCK, self.file.id, self.file.claim_id, self.file.state):
                raise _lost()
            await write(sql)

        await self._database.transact(fenced)

    async def record(self, event: str | None = None, detail: str | None = None, **columns: Any) -> None:
        """Change columns and log an event, unless the file is no longer this worker's. The claim goes on."""
        query = _RECORD.format(files.assignments(columns, 6))
        file = self.file
        if not await self._database.fetchval(
            query, file.id, file.claim_id, file.state, event, detail, *columns.values()
        ):
            raise _lost()
        self.file = replace(file, **columns)

    async def archive_again(self, damage: Damage) -> None:
        """For a file that is not ready yet, whose upload is therefore still in the inbox."""
        failure = Failure(NodeProblem.ARCHIVE_DAMAGED, str(damage))
        if self.file.repairs >= MAX_REPAIRS:
            raise failure
        await self.finish(lambda sql, file: files.resubmit(sql, file, failure, repairs=file.repairs + 1))
        log.warning("archiving again", file_id=self.file.id, reason=str(failure))

    async def keep(self) -> None:
        """Renew the lease, and return when the claim is lost."""
        file, renewed = self.file, True
        while renewed or self._finishing:
            await asyncio.sleep(min(self._lease.total_seconds() / 4, _MAX_RENEWAL_SECONDS))
            arguments = (file.id, file.claim_id, file.state, self._lease, self._progress)
            renewed = await self._database.fetchval(_RENEW, *arguments)

    async def release(self) -> bool:
        """Say whether the claim was still this worker's, or has been released by it before."""
        if not self._released:
            state = await self._database.fetchval(_RELEASE, self.file.id, self.file.claim_id)
            self._released = True
            return bool(state == self.file.state)
        return True


class Claims:
    def __init__(self, database: Database, worker: str, lease: timedelta) -> None:
        self._database = database
        self._worker = worker
        self._lease = lease

    @asynccontextmanager
    async def take(self, file_id: UUID, *expecting: State) -> AsyncIterator[Claim]:
        """Hold a file for the block, which is cancelled if the claim is lost. A Rejection in it rejects the file."""
        claim = Claim(self._database, await self._take(file_id, expecting), self._lease)
        try:
            async with interrupted_by(claim.keep, _lost()):
                yield claim
        except Rejection as error:
            rejection = error
            await claim.finish(lambda sql, file: files.reject(sql, file, rejection))
            log.info("rejected", file_id=file_id, code=rejection.problem.code)
        except Exception as error:
            # A worker that wakes up after its lease meets all kinds of errors, and none of them is about the file.
            if not await claim.release():
                raise _lost() from error
            raise
        finally:
            await claim.release()

    async def _take(self, file_id: UUID, expecting: tuple[State, ...]) -> File:
        if taken := await self._database.fetch(_TAKE, file_id, expecting, uuid4(), self._worker, self._lease):
            return File.of(taken[0])
        await self._database.execute(_LAST_CALL, file_id, self._lease / 4)
        for holder in await self._database.fetch(_HOLDER, file_id, expecting):
            remaining = holder["remaining"] or timedelta()
            raise Postponed(f"{holder['claim_worker'] or 'another worker'} holds the file", remaining.total_seconds())
        raise Obsolete(f"the file is no longer {' or '.join(expecting)}")
