"""Hashing an upload, and what that changes: the record of its path, the files there, and Central EGA's knowledge."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID, uuid4

from asyncpg import Record
from prometheus_client import Counter

from inbox.bundles import is_bundle
from sda_common import pipeline, tasks
from sda_common.central.messages import AboutUpload, Checksums, Uploaded
from sda_common.concurrency import in_thread
from sda_common.database.connection import Sql
from sda_common.database.statements import Changes, bulk_change
from sda_common.files import changes, records
from sda_common.files.digests import UploadDigests, UploadHasher
from sda_common.files.matching import Context, files_meant_by
from sda_common.files.records import File
from sda_common.states import State
from sda_common.storage.base import Changed, Entry, Storage

HASHED = Counter("sda_inbox_hashed_bytes", "Bytes of uploads that have been hashed.")

_REMEMBERED = "SELECT inbox_path, version, sha256, cleared FROM inbox_entries WHERE inbox_path = ANY($1)"
_REMEMBER = """
    INSERT INTO inbox_entries (
        inbox_path, version, identity, username, size, sha256, header_sha256, body_sha256, body_seal
    ) SELECT * FROM unnest(
        $1::text[], $2::text[], $3::text[], $4::text[], $5::bigint[], $6::text[], $7::text[], $8::text[], $9::text[]
    )
    ON CONFLICT (inbox_path) DO UPDATE SET
        version = excluded.version, identity = excluded.identity, sha256 = excluded.sha256, cleared = false,
        username = excluded.username, size = excluded.size, since = now(),
        header_sha256 = excluded.header_sha256, body_sha256 = excluded.body_sha256, body_seal = excluded.body_seal
"""


@dataclass(frozen=True, eq=False)
class HashedUpload:
    entry: Entry
    name: AboutUpload
    digests: UploadDigests
    is_named_by_a_job: bool

    @property
    def path(self) -> str:
        return self.entry.key


@dataclass(frozen=True)
class Announcement:
    file_id: UUID | None
    changes: Changes


def hash_upload(inbox: Storage, entry: Entry) -> UploadDigests | None:
    """None for a bundle, which waits to be submitted and is never announced itself. This blocks."""
    with inbox.open(entry.key) as upload:
        if upload.entry.version != entry.version:
            raise Changed(entry.key)
        if is_bundle(upload):
            return None
        digests = UploadHasher().of(upload.chunks())
    HASHED.inc(entry.size)
    return digests


async def announce_together(
    inbox: Storage, sql: Sql, uploads: Sequence[HashedUpload]
) -> dict[HashedUpload, Announcement | Exception]:
    """Their paths are locked. An upload that is no longer in the inbox gets the error instead."""
    paths = [upload.path for upload in uploads]
    at_path = await records.at_paths(sql, paths)
    remembered = {row["inbox_path"]: row for row in await sql.fetch(_REMEMBERED, paths)}

    async def announce(upload: HashedUpload) -> Announcement | Exception:
        try:
            entry = await in_thread(inbox.stat, upload.path)
        except Exception as error:
            return error
        if entry.version != upload.entry.version:
            return Changed(f"{upload.path} has been replaced since it was hashed")
        return _announcement(upload, at_path[upload.path], remembered.get(upload.path))

    return dict(zip(uploads, await asyncio.gather(*map(announce, uploads)), strict=True))


def withdraw(at_path: list[File], why: str) -> Changes:
    unsubmitted = [file for file in at_path if file.state == State.UPLOADED]
    return [each for file in unsubmitted for each in changes.move(file, State.CANCELLED, why)]


def _announcement(upload: HashedUpload, at_path: list[File], remembered: Record | None) -> Announcement:
    """Tell Central EGA of an upload, and add its file if that is new. One that was only touched is not told again."""
    entry, digests = upload.entry, upload.digests
    if remembered and remembered["cleared"] and remembered["version"] == entry.version and not upload.is_named_by_a_job:
        return Announcement(None, [])  # the node is just removing it
    message = Uploaded(
        **dict(upload.name),
        filesize=entry.size,
        file_last_modified=int(entry.modified),
        encrypted_checksums=Checksums(sha256=digests.sha256),
    )
    made = _remember(upload) + tasks.wake(pipeline.JOB_ENTRY, entry.key)

    file = next(iter(files_meant_by(message, at_path, Context(entry.version))), None)
    if upload.is_named_by_a_job and file and file.state in (State.UPLOADED, State.REJECTED) and file.error_code:
        file = None  # the job gets a new file, since the old one was refused
    if file and file.state != State.REJECTED and file.inbox_version != entry.version:
        made += changes.update(file, inbox_version=entry.version)
    was_only_touched = remembered and not remembered["cleared"] and remembered["sha256"] == digests.sha256
    if was_only_touched and (file or not upload.is_named_by_a_job):
        return Announcement(file.id if file else None, made)

    correlation_id = str(uuid4())
    made += withdraw([other for other in at_path if other is not file], "A new upload replaced the file.")
    if file is None:
        file = _new_file(upload, correlation_id)
        made += changes.create(file) + tasks.add(pipeline.PRECHECK, file)
    return Announcement(file.id, made + tasks.send(message, upload.name.user, correlation_id, file.id, entry.key))


def _new_file(upload: HashedUpload, correlation_id: str) -> File:
    return File(
        state=State.UPLOADED,
        username=upload.name.user,
        filepath=upload.name.filepath,
        inbox_path=upload.entry.key,
        inbox_version=upload.entry.version,
        correlation_id=correlation_id,
        announced_sha256=upload.digests.sha256,
        size=upload.entry.size,
    )


def _remember(upload: HashedUpload) -> Changes:
    entry, digests = upload.entry, upload.digests
    parts = digests.sha256, digests.header_sha256, digests.body_sha256, digests.body_seal
    return bulk_change(_REMEMBER, entry.key, entry.version, entry.identity, upload.name.user, entry.size, *parts)
