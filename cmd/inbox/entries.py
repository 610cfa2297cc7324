"""The entries of jobs, as the database has them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from uuid import UUID

from sda_common.database import files
from sda_common.database.connection import Database, Sql
from sda_common.errors import Rejection, describe
from sda_common.operations.submissions import Submitted
from sda_common.storage.base import Entry

_ROWS_AT_ONCE = 5000

_NEW_JOB = "SELECT id, username, body FROM jobs WHERE NOT fanned_out ORDER BY created_at LIMIT 1"
_FAN_OUT = "UPDATE jobs SET fanned_out = true WHERE id = $1 AND NOT fanned_out RETURNING true"
_ADD = """
    INSERT INTO job_entries (job_id, due_at, filepath, inbox_path, sha256, md5)
    SELECT $1, now(), * FROM unnest($2::text[], $3::text[], $4::text[], $5::text[])
"""
# Each job with pending entries gets its share, however large the others are. The recursion hops through the index.
_DUE = """
    WITH RECURSIVE open (id) AS (
        VALUES ('00000000-0000-0000-0000-000000000000'::uuid)
        UNION ALL
        SELECT (SELECT job_id FROM job_entries WHERE due_at IS NOT NULL AND job_id > open.id ORDER BY job_id LIMIT 1)
        FROM open WHERE id IS NOT NULL
    )
    SELECT due.* FROM open, LATERAL (
        SELECT id, job_id, inbox_path, sha256, md5 FROM job_entries
        WHERE job_id = open.id AND due_at <= now() AND id <> ALL($1) ORDER BY due_at LIMIT $2
    ) AS due ORDER BY random() LIMIT $2
"""
# The longer a job has waited, the less often its entries are looked at.
_POSTPONE = """
    UPDATE job_entries
    SET due_at = now() + least((now() - created_at) / 10 + '1 second', '10 minutes'), attempts = attempts + $2
    FROM jobs WHERE jobs.id = job_id AND job_entries.id = $1 RETURNING attempts
"""
_ANNOUNCED = "SELECT sha256 FROM inbox_entries WHERE inbox_path = $1 AND version = $2"
_AWAIT_ANNOUNCEMENT = "UPDATE job_entries SET due_at = now() + '1 minute' WHERE id = $1"
_READY = """
    SELECT id FROM files WHERE inbox_path = $1 AND state = 'ready'
    AND (encrypted_sha256 = $2 OR $2 IS NULL AND ($3::text IS NULL OR announced_md5 = $3))
    ORDER BY created_at DESC LIMIT 1
"""
_SETTLE = "UPDATE job_entries SET due_at = NULL, file_id = $2, error_code = $3, reason = $4 WHERE id = $1"
# A bundle's members are not due until they are all out.
_ADD_MEMBERS = """
    INSERT INTO job_entries (job_id, bundle_id, due_at, inbox_path, filepath)
    SELECT $1, $2, 'infinity', key, substr(key, strpos(key, '/') + 1) FROM unnest($3::text[]) AS key
"""
_DROP_MEMBERS = "DELETE FROM job_entries WHERE bundle_id = $1 AND due_at = 'infinity'"
_RELEASE_MEMBERS = "UPDATE job_entries SET due_at = now() WHERE bundle_id = $1 AND due_at = 'infinity'"


@dataclass(frozen=True)
class Pending:
    id: int
    job_id: UUID
    inbox_path: str | None
    """None if its filepath leads to no file of its user's."""
    sha256: str | None
    md5: str | None


@dataclass(frozen=True)
class Entries:
    database: Database

    async def new_job(self) -> tuple[UUID, str, bytes] | None:
        """Its ID, user and submission."""
        return next(((job, user, body) for job, user, body in await self.database.fetch(_NEW_JOB)), None)

    async def fan_out(self, job_id: UUID, submitted: Sequence[Submitted], place: Callable[[str], str | None]) -> None:
        """`place` gives a filepath's key in the inbox."""

        async def write(sql: Sql) -> None:
            if await sql.fetchval(_FAN_OUT, job_id):
                for start in range(0, len(submitted), _ROWS_AT_ONCE):
                    batch = submitted[start : start + _ROWS_AT_ONCE]
                    rows = [(file.filepath, place(file.filepath), file.sha256, file.md5) for file in batch]
                    await sql.execute(_ADD, job_id, *zip(*rows, strict=True))

        await self.database.transact(write)

    async def due(self, limit: int, apart_from: Collection[int]) -> list[Pending]:
        return [Pending(**row) for row in await self.database.fetch(_DUE, list(apart_from), limit)]

    async def postpone(self, entry: Pending, *, has_failed: bool = False) -> int:
        """Return how often it has failed."""
        attempts: int = await self.database.fetchval(_POSTPONE, entry.id, int(has_failed))
        return attempts

    async def sha256_or_wait(self, entry: Pending, upload: Entry) -> str | None:
        """As the upload was announced. If it has not been, the entry is put off until it is."""

        async def look(sql: Sql) -> str | None:
            await files.lock_path(sql, upload.key)
            sha256: str | None = await sql.fetchval(_ANNOUNCED, upload.key, upload.version)
            if not sha256:
                await sql.execute(_AWAIT_ANNOUNCEMENT, entry.id)
            return sha256

        return await self.database.transact(look)

    async def ready_file_of(self, entry: Pending) -> UUID | None:
        file_id: UUID | None = await self.database.fetchval(_READY, entry.inbox_path, entry.sha256, entry.md5)
        return file_id

    async def link(self, entry: Pending, file_id: UUID | None) -> None:
        await self.database.execute(_SETTLE, entry.id, file_id, None, None)

    async def refuse(self, entry: Pending, why: Rejection) -> None:
        await self.database.execute(_DROP_MEMBERS, entry.id)
        await self.database.execute(_SETTLE, entry.id, None, why.problem.code, describe(why))

    async def list_members(self, bundle: Pending, keys: Collection[str]) -> None:
        await self.database.execute(_DROP_MEMBERS, bundle.id)
        await self.database.execute(_ADD_MEMBERS, bundle.job_id, bundle.id, list(keys))

    async def unpacked(self, bundle: Pending) -> None:
        async def write(sql: Sql) -> None:
            await sql.execute(_RELEASE_MEMBERS, bundle.id)
            await sql.execute(_SETTLE, bundle.id, None, None, None)

        await self.database.transact(write)
