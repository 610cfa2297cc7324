"""Telling Central EGA of a change in the inbox, in the transaction that remembers it has been told."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from uuid import UUID, uuid4

import structlog
from pydantic import ValidationError

from sda_common import pipeline, tasks
from sda_common.central.messages import AboutUpload, Checksums, Removed, Renamed, Uploaded
from sda_common.concurrency import in_thread
from sda_common.database import statements
from sda_common.database.connection import Database, Sql
from sda_common.database.statements import Changes, change
from sda_common.files import changes, records
from sda_common.files.digests import UploadDigests
from sda_common.files.matching import Context, files_meant_by
from sda_common.files.records import File
from sda_common.states import State
from sda_common.storage.base import Changed, Entry, Storage
from sda_common.storage.layout import InboxLayout
from sda_common.tasks import Due

log = structlog.get_logger()

_ANNOUNCED = "SELECT inbox_path, version, identity FROM inbox_entries"
_FORGET = "DELETE FROM inbox_entries WHERE inbox_path = $1 RETURNING sha256, cleared"
_STILL_ANNOUNCED = "SELECT true FROM inbox_entries WHERE inbox_path = $1 AND version = $2"
_IS_CLEARED = "SELECT cleared FROM inbox_entries WHERE inbox_path = $1 AND version = $2"
_REMEMBER = """
    INSERT INTO inbox_entries (inbox_path, version, identity, sha256, header_sha256, body_sha256, body_seal)
    VALUES ($1, $2, $3, $4, $5, $6, $7)
"""
_RENAME = (
    "UPDATE inbox_entries SET (inbox_path, version, identity, cleared) = ($2, $3, $4, false) WHERE inbox_path = $1"
)


@dataclass(frozen=True, slots=True)
class Announced:
    version: str
    identity: str | None


@dataclass(frozen=True)
class Announcer:
    """Each change starts from what the database remembers, so making it twice announces it once."""

    database: Database
    announce: Callable[[list[Due]], None]
    """Is told which tasks each commit has made due."""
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

    async def upload(
        self, entry: Entry, name: AboutUpload, digests: UploadDigests, *, wanted: bool = False
    ) -> UUID | None:
        """Return the upload's file. If it is `wanted`, one that has been turned down gets a new file."""
        correlation_id = str(uuid4())
        message = Uploaded(
            **dict(name),
            filesize=entry.size,
            file_last_modified=int(entry.modified),
            encrypted_checksums=Checksums(sha256=digests.sha256),
        )

        async def decide(sql: Sql) -> tuple[UUID | None, Changes]:
            at_path = await records.lock_path(sql, entry.key)
            if (await in_thread(self.inbox.stat, entry.key)).version != entry.version:
                raise Changed(f"{entry.key} has been replaced since it was hashed")
            if not wanted and await sql.fetchval(_IS_CLEARED, entry.key, entry.version):
                return None, []
            earlier, made = await _forget(sql, entry.key), _remember(entry, digests)

            file = next(iter(files_meant_by(message, at_path, Context(entry.version))), None)
            if wanted and file and file.state in (State.UPLOADED, State.REJECTED) and file.error_code:
                file = None
            if file and file.state != State.REJECTED and file.inbox_version != entry.version:
                made += changes.update(file, inbox_version=entry.version)
            if earlier == digests.sha256 and (file or not wanted):  # it has only been touched
                return file.id if file else None, made
            made += _withdraw([other for other in at_path if other is not file], "A new upload replaced the file.")
            if file is None:
                file = _new_file(entry, name, digests.sha256, correlation_id)
                made += changes.create(file) + tasks.add(pipeline.PRECHECK, file)
            return file.id, made + tasks.send(message, name.user, correlation_id, file.id, entry.key)

        return await self._commit("upload", entry.key, decide)

    async def rename(
        self, old_path: str, old: Announced, old_name: AboutUpload, entry: Entry, name: AboutUpload
    ) -> None:
        correlation_id = str(uuid4())

        async def decide(sql: Sql) -> tuple[UUID | None, Changes]:
            at_old, at_new = await records.lock_path(sql, old_path), await records.lock_path(sql, entry.key)
            if not await sql.fetchval(_STILL_ANNOUNCED, old_path, old.version):  # a new upload has just come by SFTP
                return None, []
            made = change(_FORGET, entry.key) + change(_RENAME, old_path, entry.key, entry.version, entry.identity)
            made += tasks.wake(pipeline.JOB_ENTRY, entry.key) + _withdraw(
                at_new, "Another file was renamed to this path."
            )
            # A file that has been submitted keeps the path that Central EGA submitted it under.
            for file in at_old:
                if file.state == State.UPLOADED:
                    made += changes.update(
                        file, filepath=name.filepath, inbox_path=entry.key, inbox_version=entry.version
                    )
            file_id, message = at_old[0].id if at_old else None, Renamed(**dict(name), oldpath=old_name.filepath)
            return file_id, made + tasks.send(message, name.user, correlation_id, file_id, entry.key, old_path)

        await self._commit("rename", entry.key, decide)

    async def remove(self, path: str, version: str) -> None:
        correlation_id = str(uuid4())

        async def decide(sql: Sql) -> tuple[UUID | None, Changes]:
            at_path = await records.lock_path(sql, path)
            if not await sql.fetchval(_STILL_ANNOUNCED, path, version):  # a new upload has just come by SFTP
                return None, []
            if not (await _forget(sql, path) and (name := self.name_of(path))):
                return None, []
            file_id = at_path[0].id if at_path else None
            made = _withdraw(at_path, "The file was removed from the inbox.")
            return file_id, made + tasks.send(Removed(**dict(name)), name.user, correlation_id, file_id, path)

        await self._commit("remove", path, decide)

    async def _commit(
        self, operation: str, path: str, decide: Callable[[Sql], Awaitable[tuple[UUID | None, Changes]]]
    ) -> UUID | None:
        async def write(sql: Sql) -> tuple[UUID | None, Changes]:
            file_id, made = await decide(sql)
            await statements.execute(sql, made)
            return file_id, made

        file_id, made = await self.database.transact(write)
        self.announce(tasks.due_after(made))
        log.info("inbox changed", operation=operation, file_id=file_id, path=path)
        return file_id


def _new_file(entry: Entry, name: AboutUpload, sha256: str, correlation_id: str) -> File:
    return File(
        state=State.UPLOADED,
        username=name.user,
        filepath=name.filepath,
        inbox_path=entry.key,
        inbox_version=entry.version,
        correlation_id=correlation_id,
        announced_sha256=sha256,
        size=entry.size,
    )


def _remember(entry: Entry, digests: UploadDigests) -> Changes:
    parts = digests.sha256, digests.header_sha256, digests.body_sha256, digests.body_seal
    return change(_REMEMBER, entry.key, entry.version, entry.identity, *parts) + tasks.wake(
        pipeline.JOB_ENTRY, entry.key
    )


async def _forget(sql: Sql, path: str) -> str | None:
    """The SHA-256 of the upload that was at the path, unless it is the node that has cleared it away."""
    return next((sha256 for sha256, cleared in await sql.fetch(_FORGET, path) if not cleared), None)


def _withdraw(at_path: list[File], why: str) -> Changes:
    unsubmitted = [file for file in at_path if file.state == State.UPLOADED]
    return [each for file in unsubmitted for each in changes.move(file, State.CANCELLED, why)]
