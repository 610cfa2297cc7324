"""Telling Central EGA of a change in the inbox, in the transaction that remembers it has been told."""

from dataclasses import dataclass
from uuid import UUID, uuid4

import structlog
from pydantic import ValidationError

from sda_common.concurrency import in_thread
from sda_common.database import files, outbox
from sda_common.database.connection import Database, Sql
from sda_common.database.files import File
from sda_common.messaging.messages import AboutUpload, Checksums, Precheck, Removed, Renamed, Uploaded
from sda_common.runtime.relay import Relay
from sda_common.states import State
from sda_common.storage.base import Changed, Entry, Storage
from sda_common.storage.layout import InboxLayout

log = structlog.get_logger()

_ANNOUNCED = "SELECT inbox_path, version, identity FROM inbox_entries"
_FORGET = "DELETE FROM inbox_entries WHERE inbox_path = $1 RETURNING sha256, cleared"
_STILL_ANNOUNCED = "SELECT true FROM inbox_entries WHERE inbox_path = $1 AND version = $2"
_IS_CLEARED = "SELECT cleared FROM inbox_entries WHERE inbox_path = $1 AND version = $2"
_REMEMBER = """
    WITH woken AS (UPDATE job_entries SET due_at = now() WHERE inbox_path = $1 AND due_at < 'infinity')
    INSERT INTO inbox_entries (inbox_path, version, identity, sha256) VALUES ($1, $2, $3, $4)
"""


@dataclass(frozen=True, slots=True)
class Announced:
    version: str
    identity: str | None


@dataclass(frozen=True)
class Announcer:
    """Each change starts from what the database remembers, so making it twice announces it once."""

    database: Database
    relay: Relay
    inbox: Storage
    layout: InboxLayout

    async def announced(self) -> dict[str, Announced]:
        return {path: Announced(version, identity) for path, version, identity in await self.database.fetch(_ANNOUNCED)}

    def name_of(self, path: str) -> AboutUpload | None:
        """None for a file that is in nobody's folder, or whose name no message can carry."""
        try:
            user, filepath = self.layout.upload_at(path) or ("", "")
            return AboutUpload(user=user, filepath=filepath)
        except ValidationError:
            return None

    async def upload(self, entry: Entry, name: AboutUpload, sha256: str, *, wanted: bool = False) -> UUID | None:
        """Return the upload's file. If it is `wanted`, one that has been turned down gets a new file."""
        correlation_id = str(uuid4())
        message = Uploaded(
            **dict(name),
            filesize=entry.size,
            file_last_modified=int(entry.modified),
            encrypted_checksums=Checksums(sha256=sha256),
        )

        async def write(sql: Sql) -> UUID | None:
            at_path = await files.lock_path(sql, entry.key)
            if (await in_thread(self.inbox.stat, entry.key)).version != entry.version:
                raise Changed(f"{entry.key} has been replaced since it was hashed")
            if not wanted and await sql.fetchval(_IS_CLEARED, entry.key, entry.version):
                return None
            earlier = await _forget(sql, entry.key)
            await sql.execute(_REMEMBER, entry.key, entry.version, entry.identity, sha256)
            file = next((file for file in at_path if _stands_for(file, entry, sha256)), None)
            if wanted and file and file.state in (State.UPLOADED, State.REJECTED) and file.error_code:
                file = None
            if file and file.state != State.REJECTED:
                await files.update(sql, file, inbox_version=entry.version)
            if earlier == sha256 and (file or not wanted):  # only touched
                return file.id if file else None
            await _withdraw(sql, [other for other in at_path if other is not file], "A new upload replaced the file.")
            file = file or await _create(sql, entry, name, sha256, correlation_id)
            await outbox.send(sql, message, correlation_id, file_id=file.id)
            return file.id

        file_id = await self.database.transact(write)
        self._told("upload", entry.key, file_id)
        return file_id

    async def rename(
        self, old_path: str, old: Announced, old_name: AboutUpload, entry: Entry, name: AboutUpload
    ) -> None:
        correlation_id = str(uuid4())

        async def write(sql: Sql) -> None:
            at_old, at_new = await files.lock_path(sql, old_path), await files.lock_path(sql, entry.key)
            if not await sql.fetchval(_STILL_ANNOUNCED, old_path, old.version):  # a new upload has just come by SFTP
                return
            sha256 = await sql.fetchval(_FORGET, old_path)
            await sql.execute(_FORGET, entry.key)
            await sql.execute(_REMEMBER, entry.key, entry.version, entry.identity, sha256)
            await _withdraw(sql, at_new, "Another file was renamed to this path.")
            # A file that has been submitted keeps the path that Central EGA submitted it under.
            for file in at_old:
                if file.state == State.UPLOADED:
                    place = {"filepath": name.filepath, "inbox_path": entry.key, "inbox_version": entry.version}
                    await files.update(sql, file, **place)
            message = Renamed(**dict(name), oldpath=old_name.filepath)
            await outbox.send(sql, message, correlation_id, file_id=at_old[0].id if at_old else None)

        await self.database.transact(write)
        self._told("rename", entry.key)

    async def remove(self, path: str, version: str) -> None:
        correlation_id = str(uuid4())

        async def write(sql: Sql) -> None:
            at_path = await files.lock_path(sql, path)
            if not await sql.fetchval(_STILL_ANNOUNCED, path, version):  # a new upload has just come by SFTP
                return
            if await _forget(sql, path) and (name := self.name_of(path)):
                await _withdraw(sql, at_path, "The file was removed from the inbox.")
                file_id = at_path[0].id if at_path else None
                await outbox.send(sql, Removed(**dict(name)), correlation_id, file_id=file_id)

        await self.database.transact(write)
        self._told("remove", path)

    def _told(self, operation: str, path: str, file_id: UUID | None = None) -> None:
        self.relay.wake()
        log.info("inbox changed", operation=operation, file_id=file_id, path=path)


async def _create(sql: Sql, entry: Entry, name: AboutUpload, sha256: str, correlation_id: str) -> File:
    file = await files.create(
        sql,
        state=State.UPLOADED,
        username=name.user,
        filepath=name.filepath,
        inbox_path=entry.key,
        inbox_version=entry.version,
        correlation_id=correlation_id,
        announced_sha256=sha256,
        size=entry.size,
    )
    await outbox.send(sql, Precheck(file_id=file.id), correlation_id, file_id=file.id)
    return file


async def _forget(sql: Sql, path: str) -> str | None:
    """The SHA-256 of the upload that was at the path, unless it is the node that has cleared it away."""
    return next((sha256 for sha256, cleared in await sql.fetch(_FORGET, path) if not cleared), None)


def _stands_for(file: File, entry: Entry, sha256: str) -> bool:
    """Whether an upload already has a row, as when its trigger came first or the same bytes were uploaded again."""
    if file.state == State.CANCELLED:
        return False
    if file.state == State.REJECTED or file.encrypted.sha256 is None:
        return file.inbox_version == entry.version
    return file.encrypted.sha256 == sha256 or (file.state == State.SUBMITTED and file.inbox_version == entry.version)


async def _withdraw(sql: Sql, at_path: list[File], why: str) -> None:
    for file in at_path:
        if file.state == State.UPLOADED:
            await files.move(sql, file, State.CANCELLED, why)
