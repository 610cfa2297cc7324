"""Turning submissions into files. All progress is in the database, so whichever replica leads goes on from there."""

import asyncio
import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from uuid import UUID

import structlog

from inbox.announcing import Announcer
from inbox.bundles import is_bundle
from inbox.unpacking import Unpacker
from sda_common.concurrency import in_thread
from sda_common.database import files
from sda_common.database.connection import Database, Sql
from sda_common.errors import Outage, Postponed, Rejection, UploadProblem, describe
from sda_common.messaging.messages import AboutUpload
from sda_common.operations.submissions import Submission
from sda_common.storage.base import Changed, Entry, Missing, NotAFile, Reader, Storage
from sda_common.storage.layout import is_temporary

log = structlog.get_logger()

_AT_ONCE, _LARGE_AT_ONCE = 8, 2
_LARGE = 64 * 2**20
_SECONDS_WHILE_IDLE = 0.5
_MAX_ATTEMPTS = 5

_NEW_JOB = "SELECT id, username, body FROM jobs WHERE NOT fanned_out ORDER BY created_at LIMIT 1"
_FAN_OUT = "UPDATE jobs SET fanned_out = true WHERE id = $1 AND NOT fanned_out RETURNING true"
# A bundle's members are not due until they are all out.
_ADD = """
    INSERT INTO job_entries (job_id, bundle_id, due_at, filepath, inbox_path, sha256, md5)
    SELECT $1, $2, CASE WHEN $2::bigint IS NULL THEN now() ELSE 'infinity' END, *
    FROM unnest($3::text[], $4::text[], $5::text[], $6::text[])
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
        SELECT id, job_id, filepath, inbox_path, sha256, md5 FROM job_entries
        WHERE job_id = open.id AND due_at <= now() AND id <> ALL($1) ORDER BY due_at LIMIT $2
    ) AS due ORDER BY random() LIMIT $2
"""
# The longer a job has waited, the less often its entries are looked at.
_POSTPONE = """
    UPDATE job_entries SET due_at = now() + least((now() - created_at) / 10 + '1 second', '10 minutes')
    FROM jobs WHERE jobs.id = job_id AND job_entries.id = $1
"""
_ANNOUNCED = "SELECT sha256 FROM inbox_entries WHERE inbox_path = $1 AND version = $2"
# An upload that is gone because it has been archived and mapped is not missing.
_CLEARED = """
    SELECT id FROM files WHERE inbox_path = $1 AND state = 'ready' AND encrypted_sha256 = coalesce($2, encrypted_sha256)
    ORDER BY created_at DESC LIMIT 1
"""
_LATER = "UPDATE job_entries SET due_at = now() + $2, attempts = attempts + $3 WHERE id = $1 RETURNING attempts"
_SETTLE = "UPDATE job_entries SET due_at = NULL, file_id = $2, error_code = $3, reason = $4 WHERE id = $1"
_DROP_MEMBERS = "DELETE FROM job_entries WHERE bundle_id = $1 AND due_at = 'infinity'"
_RELEASE_MEMBERS = "UPDATE job_entries SET due_at = now() WHERE bundle_id = $1 AND due_at = 'infinity'"


@dataclass(frozen=True)
class _Entry:
    id: int
    job_id: UUID
    filepath: str
    inbox_path: str | None
    """None if the filepath leads to no file of its user's."""
    sha256: str | None
    md5: str | None


@dataclass(frozen=True)
class Submissions:
    database: Database
    inbox: Storage
    announcer: Announcer
    unpacker: Unpacker
    _large: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_LARGE_AT_ONCE))

    async def run(self) -> None:
        running: dict[int, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._fan_out_new_jobs())
            while True:
                running = {number: task for number, task in running.items() if not task.done()}
                for row in await self.database.fetch(_DUE, list(running), _AT_ONCE - len(running)):
                    running[row["id"]] = tasks.create_task(self._settle(_Entry(**row)))
                if running:
                    await asyncio.wait(
                        running.values(), timeout=_SECONDS_WHILE_IDLE, return_when=asyncio.FIRST_COMPLETED
                    )
                else:
                    await asyncio.sleep(_SECONDS_WHILE_IDLE)

    async def _fan_out_new_jobs(self) -> None:
        while True:
            while found := await self.database.fetch(_NEW_JOB):
                await self._fan_out(*found[0])
            await asyncio.sleep(_SECONDS_WHILE_IDLE)

    async def _fan_out(self, job_id: UUID, user: str, body: bytes) -> None:
        def columns() -> Iterator[tuple[str | None, ...]]:
            for each in Submission.parse(body).files:
                yield each.filepath, self._path_of(user, each.filepath), each.sha256, each.md5

        given = await in_thread(lambda: list(zip(*columns(), strict=True)))

        async def write(sql: Sql) -> None:
            if await sql.fetchval(_FAN_OUT, job_id):
                await sql.execute(_ADD, job_id, None, *given)

        await self.database.transact(write)

    def _path_of(self, user: str, filepath: str) -> str | None:
        with suppress(ValueError):
            return self.announcer.layout.path_of(user, filepath)
        return None

    async def _settle(self, entry: _Entry) -> None:
        try:
            await self._look_at(entry)
        except (Postponed, Outage, Changed):
            await self.database.execute(_POSTPONE, entry.id)
        except Rejection as rejection:
            await self._refuse(entry, rejection)
        except NotAFile:
            await self._refuse(entry, Rejection(UploadProblem.NOT_A_FILE))
        except Missing:
            if file_id := await self.database.fetchval(_CLEARED, entry.inbox_path, entry.sha256):
                await self.database.execute(_SETTLE, entry.id, file_id, None, None)
            else:
                await self._refuse(entry, Rejection(UploadProblem.NOT_FOUND))
        except Exception:
            log.exception("cannot take a submitted file", job_id=entry.job_id, path=entry.inbox_path)
            if await self.database.fetchval(_LATER, entry.id, timedelta(seconds=10), 1) >= _MAX_ATTEMPTS:
                await self._refuse(entry, Rejection(UploadProblem.UNREADABLE))

    async def _refuse(self, entry: _Entry, why: Rejection) -> None:
        await self.database.execute(_DROP_MEMBERS, entry.id)
        await self.database.execute(_SETTLE, entry.id, None, why.problem.code, describe(why))

    async def _look_at(self, entry: _Entry) -> None:
        name = self.announcer.name_of(entry.inbox_path or "")
        if not (entry.inbox_path and name) or is_temporary(entry.inbox_path):
            raise Rejection(UploadProblem.BAD_REQUEST, "the path leaves your folder, or is a temporary name")
        with ExitStack() as stack:
            upload = await in_thread(stack.enter_context, self.inbox.open(entry.inbox_path))
            bundle = await in_thread(is_bundle, upload)
            if not (bundle or entry.md5):  # the watcher or the SFTP server has the SHA-256, or soon will
                return await self._link(entry, upload.entry, name)
            if (is_large := bundle or upload.entry.size > _LARGE) and self._large.locked():
                raise Postponed("large files take turns")
            async with self._large if is_large else nullcontext():
                if not bundle and not await self._is_announced(entry, upload.entry):
                    return None
                await in_thread(_compare, upload, {"md5": entry.md5, "sha256": entry.sha256 if bundle else None})
                await (self._unpack(entry, upload) if bundle else self._link(entry, upload.entry, name))

    async def _is_announced(self, entry: _Entry, upload: Entry) -> str | None:
        """The upload's SHA-256 if so. If not, its announcement brings the entry's next look forward."""

        async def look(sql: Sql) -> str | None:
            await files.lock_path(sql, upload.key)
            sha256: str | None = await sql.fetchval(_ANNOUNCED, upload.key, upload.version)
            if not sha256:
                await sql.execute(_LATER, entry.id, timedelta(minutes=1), 0)
            return sha256

        return await self.database.transact(look)

    async def _link(self, entry: _Entry, upload: Entry, name: AboutUpload) -> None:
        if not (sha256 := await self._is_announced(entry, upload)):
            return
        if entry.sha256 not in (None, sha256):
            raise Rejection(UploadProblem.CHECKSUM_MISMATCH, f"its SHA-256 is {sha256}")
        file_id = await self.announcer.upload(upload, name, sha256, wanted=True)
        await self.database.execute(_SETTLE, entry.id, file_id, None, None)

    async def _unpack(self, entry: _Entry, bundle: Reader) -> None:
        """Members are listed before they appear, so that the job's inspectors apply however soon they are triggered."""
        with ExitStack() as stack:
            planned = await in_thread(stack.enter_context, self.unpacker.plan(bundle))
            filepaths, nothing = [key.partition("/")[2] for key in planned], [None] * len(planned)
            await self.database.execute(_DROP_MEMBERS, entry.id)
            await self.database.execute(_ADD, entry.job_id, entry.id, filepaths, list(planned), nothing, nothing)
            await in_thread(self.unpacker.unpack, planned)

        async def write(sql: Sql) -> None:
            await sql.execute(_RELEASE_MEMBERS, entry.id)
            await sql.execute(_SETTLE, entry.id, None, None, None)

        await self.database.transact(write)
        try:
            await in_thread(self.inbox.remove, bundle.entry)
        except Exception as error:
            log.warning("an unpacked bundle stays in the inbox", path=entry.inbox_path, reason=describe(error))


def _compare(upload: Reader, given: dict[str, str | None]) -> None:
    digests = {kind: hashlib.new(kind, usedforsecurity=False) for kind, value in given.items() if value}
    for chunk in upload.chunks() if digests else ():
        for digest in digests.values():
            digest.update(chunk)
    for kind, digest in digests.items():
        if digest.hexdigest() != given[kind]:
            raise Rejection(UploadProblem.CHECKSUM_MISMATCH, f"its {kind} is {digest.hexdigest()}")
