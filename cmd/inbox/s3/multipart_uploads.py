"""Uploads in parts. PostgreSQL has their record, so each request may come to any replica."""

import asyncio
import hashlib
import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta

import structlog
from asyncpg import Record

from inbox.announcer import Announcer
from inbox.s3 import part_lists, part_offsets
from inbox.s3.descriptions import DESCRIBE
from inbox.s3.errors import S3Error, as_s3_error
from inbox.s3.part_stores import Part, PartStore, StoredUpload
from inbox.uploads import hash_upload
from sda_common import pipeline
from sda_common.concurrency import in_thread
from sda_common.database.connection import Sql
from sda_common.database.statements import bulk_change, change
from sda_common.errors import printable
from sda_common.storage.base import Changed, Chunks, Entry, Missing
from sda_common.storage.layout import is_temporary
from sda_common.tasks import LARGE, Due
from sda_common.worker.task import Outcome, Task

log = structlog.get_logger()

_MOST_FOR_A_USER = 1000
_SECONDS_BETWEEN_SWEEPS = 600

_IS_JOINING = (
    f"EXISTS (SELECT FROM tasks WHERE subject = uploads.id AND kind = '{pipeline.JOIN.name}' AND status = 'open')"
)
_SELECT = f"SELECT *, {_IS_JOINING} AS is_joining FROM multipart_uploads AS uploads"
_FIND = f"{_SELECT} WHERE id = $1 AND username = $2 AND inbox_path = $3"
_LOCK = "SELECT FROM multipart_uploads WHERE id = $1 FOR UPDATE"
_OPEN = """
    SELECT id, filepath, created_at FROM multipart_uploads WHERE username = $1 AND etag IS NULL AND NOT is_aborted
    ORDER BY filepath, created_at
"""
_CREATE = """
    INSERT INTO multipart_uploads (id, username, filepath, inbox_path, handle, metadata) VALUES ($1, $2, $3, $4, $5, $6)
    ON CONFLICT DO NOTHING
"""
_NOTE_START = "UPDATE multipart_uploads SET is_bundle = $2 WHERE id = $1"
_PARTS = "SELECT * FROM parts WHERE upload_id = $1 ORDER BY number"
_PART = "SELECT handle, begins_at, size FROM parts WHERE upload_id = $1 AND number = $2 AND handle <> $3"
_ADD_PART = """
    WITH touched AS (UPDATE multipart_uploads SET modified_at = now() WHERE id = $1)
    INSERT INTO parts (upload_id, number, size, handle, begins_at, etag, checksums) VALUES ($1, $2, $3, $4, $5, $6, $7)
    ON CONFLICT (upload_id, number) DO UPDATE
    SET size = $3, handle = $4, begins_at = $5, etag = $6, checksums = $7, modified_at = now()
"""
_WASTE = "UPDATE multipart_uploads SET wasted_bytes = wasted_bytes + $2 WHERE id = $1"
_CHOOSE = f"""
    WITH chosen AS (
        UPDATE multipart_uploads SET chosen = $2, replaces = $4, error = NULL, modified_at = now()
        WHERE id = $1 RETURNING *
    )
    INSERT INTO tasks (kind, owner, subject, inbox_path, size)
    SELECT '{pipeline.JOIN.name}', username, id, inbox_path, $3 FROM chosen
"""
_JOINED = """
    WITH dropped AS (DELETE FROM parts WHERE upload_id = $1)
    UPDATE multipart_uploads SET wasted_bytes = 0, etag = $2, modified_at = now() WHERE id = $1
"""
_FAILED = "UPDATE multipart_uploads SET error = $2 WHERE id = $1"
_FORGET = "DELETE FROM multipart_uploads WHERE id = $1"
# The row stays for the sweep, which removes whatever an outage or a late part has left.
_ABORT = """
    WITH dropped AS (DELETE FROM parts WHERE upload_id = $1)
    UPDATE multipart_uploads SET wasted_bytes = 0, is_aborted = true, error = $2 WHERE id = $1 AND NOT is_aborted
"""
# One that has been joined is remembered for a while, for a client that asks again.
_ABORT_ABANDONED = f"""
    UPDATE multipart_uploads AS uploads SET is_aborted = true WHERE is_aborted OR NOT {_IS_JOINING}
    AND modified_at < now() - CASE WHEN etag IS NULL THEN $1 ELSE least($1, '1 hour'::interval) END RETURNING *
"""
_UNKNOWN = "SELECT unnest($1::text[]) EXCEPT SELECT id FROM multipart_uploads"
_FORGET_OBJECTS = """
    DELETE FROM s3_objects WHERE stored_at < now() - $1::interval
    AND NOT EXISTS (SELECT FROM inbox_entries WHERE inbox_path = s3_objects.inbox_path)
"""


def no_such_upload() -> S3Error:
    return S3Error("NoSuchUpload", "There is no such upload. It may have ended, or been abandoned. Send the file anew.")


def as_stored(upload: Record) -> StoredUpload:
    return StoredUpload(upload["id"], upload["inbox_path"], upload["handle"])


class MultipartUploads:
    def __init__(self, announcer: Announcer, store: PartStore, abandoned_after: timedelta) -> None:
        self.store = store
        self._announcer, self._database = announcer, announcer.database
        self._abandoned_after = abandoned_after

    async def create(self, user: str, filepath: str, inbox_path: str, metadata: dict[str, str]) -> str:
        if len(await self.of_user(user)) >= _MOST_FOR_A_USER:
            advice = "Finish or abort some, such as with `rclone backend cleanup`."
            raise S3Error("QuotaExceeded", f"You have {_MOST_FOR_A_USER:,} unfinished uploads in parts. {advice}")
        upload_id = secrets.token_hex(24)
        handle = await in_thread(self.store.begin, StoredUpload(upload_id, inbox_path))
        await self._database.execute(_CREATE, upload_id, user, filepath, inbox_path, handle, json.dumps(metadata))
        return upload_id

    async def of_user(self, user: str) -> list[Record]:
        return await self._database.fetch(_OPEN, user)

    async def find(self, upload_id: str, user: str, inbox_path: str) -> Record:
        """Another user's upload does not exist."""
        for upload in await self._database.fetch(_FIND, printable(upload_id), user, inbox_path):
            return upload
        raise no_such_upload()

    async def parts_of(self, upload: Record) -> list[Record]:
        return await self._database.fetch(_PARTS, upload["id"])

    async def note_start(self, upload: Record, is_bundle: bool) -> None:
        await self._database.execute(_NOTE_START, upload["id"], is_bundle)

    async def write_part(self, upload: Record, number: int, size: int, chunks: Chunks) -> Part:
        async def find_a_place(sql: Sql) -> int | None:
            require_open(now := await _locked(sql, upload))
            return None if now["wasted_bytes"] else await part_offsets.give_offset(sql, upload["id"], number, size)

        begins_at = await self._database.transact(find_a_place) if self.store.takes_offsets else None
        try:
            handle = await in_thread(self.store.write, as_stored(upload), number, size, chunks, begins_at)
        except BaseException:  # a client that disconnects cancels this
            if begins_at is not None:
                await self._database.execute(_WASTE, upload["id"], size)
            raise
        return Part(number, size, handle, begins_at)

    async def add_part(self, upload: Record, part: Part, etag: str, checksums: dict[str, str]) -> None:
        row = (part.number, part.size, part.handle, part.begins_at, etag, json.dumps(checksums))

        async def write(sql: Sql) -> str | None:
            """Returns what is left of an earlier attempt, if that can be removed by itself."""
            require_open(await _locked(sql, upload))
            earlier = await sql.fetchrow(_PART, upload["id"], part.number, part.handle)
            await sql.execute(_ADD_PART, upload["id"], *row)
            if earlier and earlier["begins_at"] is not None:
                await sql.execute(_WASTE, upload["id"], earlier["size"])
                return None
            return earlier["handle"] if earlier else None

        try:
            spare = await self._database.transact(write)
        except S3Error:
            if part.begins_at is None:
                await in_thread(self.store.drop_part, part.handle)
            raise
        if spare:
            await in_thread(self.store.drop_part, spare)

    async def complete(self, upload: Record, listed: Sequence[tuple[int, str]], headers: Mapping[str, str]) -> None:
        """Have the parts with these numbers and ETags joined, unless that has been asked for already."""
        numbers, replaced = [number for number, _ in listed], await self._version_at(upload["inbox_path"])

        async def write(sql: Sql) -> int | None:
            now = await _locked(sql, upload)
            if (now["is_joining"] or now["etag"]) and now["chosen"] == numbers:
                return None
            require_open(now)
            parts = part_lists.chosen_parts(listed, await sql.fetch(_PARTS, upload["id"]))
            part_lists.check_whole(parts, headers)
            size: int = sum(part["size"] for part in parts)
            await sql.execute(_CHOOSE, upload["id"], numbers, size, replaced)
            return size

        if size := await self._database.transact(write):
            self._announcer.tell_due([Due(pipeline.JOIN, is_large=size > LARGE)])

    async def until_joined(self, upload: Record) -> str:
        """Returns the object's ETag."""
        pause = 0.005
        while not (now := await self.find(upload["id"], upload["username"], upload["inbox_path"]))["etag"]:
            if not now["is_joining"]:
                raise _error_of(now) or S3Error("InternalError", "The parts could not be joined. Try again.")
            await asyncio.sleep(pause := min(pause * 1.2, 0.5))
        return str(now["etag"])

    async def abort(self, upload: Record, why: Exception | None = None) -> None:
        """Any further request about it gets that error."""

        async def write(sql: Sql) -> None:
            if not (now := await _locked(sql, upload))["is_aborted"]:
                require_open(now)
                await sql.execute(_ABORT, upload["id"], why and _stored(why))

        await self._database.transact(write)
        await in_thread(self.store.drop, as_stored(upload))

    async def abort_unless_added_to(self, version: str) -> None:
        """`version` is the upload's ID and the time of its last part, as the list of the inbox had them."""
        upload_id, _, listed_time = version.partition(" ")
        query = "SELECT *, extract(epoch FROM modified_at)::text AS time FROM multipart_uploads WHERE id = $1"
        for upload in await self._database.fetch(query, upload_id):
            if upload["time"] != listed_time:
                raise Changed
            await self.abort(upload, S3Error("NoSuchUpload", "An operator has removed this unfinished upload."))

    async def _version_at(self, inbox_path: str) -> str | None:
        with suppress(Missing):
            return (await in_thread(self._announcer.inbox.stat, inbox_path)).version
        return None

    async def join(self, task: Task) -> Outcome:
        """Make one object of the chosen parts, which its client is waiting for. Then announce it."""
        for upload in await self._database.fetch(f"{_SELECT} WHERE id = $1", task.subject):
            try:
                entry = None if upload["etag"] else await self._join(task, upload)
            except Missing:
                return Outcome(change(_ABORT, upload["id"], _stored(no_such_upload())))
            except (S3Error, Changed, FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
                return Outcome(change(_FAILED, upload["id"], _stored(error)))
            await in_thread(self.store.drop, as_stored(upload))
            with suppress(Changed, Missing):  # the watcher finds whatever is not announced here
                await self._announce(entry)
        return Outcome()

    async def _join(self, task: Task, upload: Record) -> Entry | None:
        wanted = set(upload["chosen"])
        chosen = [row for row in await self.parts_of(upload) if row["number"] in wanted]
        parts = [Part(row["number"], row["size"], row["handle"], row["begins_at"]) for row in chosen]
        if await self._version_at(upload["inbox_path"]) != upload["replaces"]:
            raise Changed  # a later upload must not be overwritten
        are_in_place = await self._database.run(lambda sql: part_offsets.are_in_place(sql, upload["id"], chosen))
        room = None if are_in_place else await in_thread(self._announcer.inbox.room)
        if room is not None and room < sum(part.size for part in parts):
            raise S3Error("InsufficientStorage", "The node has no room to join the parts. Tell its helpdesk.")
        entry = await in_thread(self.store.join, as_stored(upload), parts, are_in_place)
        of_parts = hashlib.md5(b"".join(bytes.fromhex(row["etag"]) for row in chosen), usedforsecurity=False)
        etag = f"{of_parts.hexdigest()}-{len(chosen)}"
        described = bulk_change(DESCRIBE, entry.key, entry.version, etag, upload["metadata"]) if entry else []
        await task.save(change(_JOINED, upload["id"], etag) + described)
        return entry

    async def _announce(self, entry: Entry | None) -> None:
        name = entry and not is_temporary(entry.key) and self._announcer.name_of(entry.key)
        if entry and name and (digests := await in_thread(hash_upload, self._announcer.inbox, entry)):
            await self._announcer.upload(entry, name, digests)

    async def keep_sweeping(self) -> None:
        while True:
            try:
                await self.sweep()
            except Exception as error:
                log.warning("cannot remove abandoned uploads", error=error)
            await asyncio.sleep(min(_SECONDS_BETWEEN_SWEEPS, self._abandoned_after.total_seconds() / 2))

    async def sweep(self) -> None:
        """Remove the uploads that nobody has added to for long, and what crashes have left."""
        for upload in await self._database.fetch(_ABORT_ABANDONED, self._abandoned_after):
            try:
                await in_thread(self.store.drop, as_stored(upload))
                await self._database.execute(_FORGET, upload["id"])
            except Exception as error:  # which must not keep the others
                log.warning("cannot remove an abandoned upload", path=upload["inbox_path"], error=error)
        for (upload_id,) in await self._database.fetch(_UNKNOWN, await in_thread(self.store.upload_ids)):
            await in_thread(self.store.drop, StoredUpload(upload_id, ""))
        await in_thread(self.store.drop_cut_off_writes, self._abandoned_after)
        await self._database.execute(_FORGET_OBJECTS, self._abandoned_after)


def require_open(upload: Record) -> None:
    if upload["etag"] or upload["is_aborted"]:
        raise _error_of(upload) or no_such_upload()
    if upload["is_joining"]:
        raise S3Error("OperationAborted", "The upload has been completed, and its parts are being joined.")


def _stored(error: Exception) -> str:
    refusal = as_s3_error(error)
    return json.dumps([refusal.code, str(refusal)])


def _error_of(upload: Record) -> S3Error | None:
    return S3Error(*json.loads(upload["error"])) if upload["error"] else None


async def _locked(sql: Sql, upload: Record) -> Record:
    """It is read after the lock has been taken, to see the task of whoever had that before."""
    await sql.execute(_LOCK, upload["id"])
    if now := await sql.fetchrow(_FIND, upload["id"], upload["username"], upload["inbox_path"]):
        return now
    raise no_such_upload()
