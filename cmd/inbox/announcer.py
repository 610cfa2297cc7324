"""Telling Central EGA of a change in the inbox, in the transaction that remembers it has been told."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, partial
from uuid import UUID, uuid4

import structlog
from pydantic import ValidationError

from inbox.uploads import Announcement, HashedUpload, announce_together, withdraw
from sda_common import pipeline, tasks
from sda_common.central.messages import AboutUpload, Removed, Renamed
from sda_common.database import statements
from sda_common.database.connection import Database, Sql
from sda_common.database.statements import change
from sda_common.files import changes, records
from sda_common.files.digests import UploadDigests
from sda_common.files.path_batches import PathBatches
from sda_common.states import State
from sda_common.storage.base import Entry, Storage
from sda_common.storage.layout import InboxLayout
from sda_common.tasks import Due

log = structlog.get_logger()

_ANNOUNCED = "SELECT inbox_path, version, identity FROM inbox_entries"
_FORGET = "DELETE FROM inbox_entries WHERE inbox_path = $1 RETURNING cleared"
_STILL_ANNOUNCED = "SELECT true FROM inbox_entries WHERE inbox_path = $1 AND version = $2"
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
    tell_due: Callable[[list[Due]], None]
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
        self, entry: Entry, name: AboutUpload, digests: UploadDigests, *, is_named_by_a_job: bool = False
    ) -> UUID | None:
        """Return the upload's file. If a job names it, one that has been turned down gets a new file."""
        file_id = (await self._uploads.commit(HashedUpload(entry, name, digests, is_named_by_a_job))).file_id
        log.info("inbox changed", operation="upload", file_id=file_id, path=entry.key)
        return file_id

    @cached_property
    def _uploads(self) -> PathBatches[HashedUpload, Announcement]:
        """Uploads that have been hashed at the same time share a transaction."""
        return PathBatches(self.database, partial(announce_together, self.inbox), self.tell_due)

    async def rename(
        self, old_path: str, old: Announced, old_name: AboutUpload, entry: Entry, name: AboutUpload
    ) -> None:
        correlation_id = str(uuid4())

        async def decide(sql: Sql) -> Announcement:
            at_old, at_new = await records.lock_path(sql, old_path), await records.lock_path(sql, entry.key)
            if not await sql.fetchval(_STILL_ANNOUNCED, old_path, old.version):  # a new upload has just come by SFTP
                return Announcement(None, [])
            made = change(_FORGET, entry.key) + change(_RENAME, old_path, entry.key, entry.version, entry.identity)
            made += tasks.wake(pipeline.JOB_ENTRY, entry.key)
            made += withdraw(at_new, "Another file was renamed to this path.")
            # A file that has been submitted keeps the path that Central EGA submitted it under.
            for file in at_old:
                if file.state == State.UPLOADED:
                    made += changes.update(
                        file, filepath=name.filepath, inbox_path=entry.key, inbox_version=entry.version
                    )
            file_id, message = at_old[0].id if at_old else None, Renamed(**dict(name), oldpath=old_name.filepath)
            made += tasks.send(message, name.user, correlation_id, file_id, entry.key, old_path)
            return Announcement(file_id, made)

        await self._commit("rename", entry.key, decide)

    async def remove(self, path: str, version: str, why: str = "The file was removed from the inbox.") -> None:
        correlation_id = str(uuid4())

        async def decide(sql: Sql) -> Announcement:
            at_path = await records.lock_path(sql, path)
            if not await sql.fetchval(_STILL_ANNOUNCED, path, version):  # a new upload has just come by SFTP
                return Announcement(None, [])
            was_cleared_by_the_node, name = await sql.fetchval(_FORGET, path), self.name_of(path)
            if was_cleared_by_the_node or not name:
                return Announcement(None, [])
            file_id = at_path[0].id if at_path else None
            made = withdraw(at_path, why)
            made += tasks.send(Removed(**dict(name)), name.user, correlation_id, file_id, path)
            return Announcement(file_id, made)

        await self._commit("remove", path, decide)

    async def _commit(self, operation: str, path: str, decide: Callable[[Sql], Awaitable[Announcement]]) -> None:
        async def write(sql: Sql) -> Announcement:
            announcement = await decide(sql)
            await statements.execute(sql, announcement.changes)
            return announcement

        announcement = await self.database.transact(write)
        self.tell_due(tasks.due_after(announcement.changes))
        log.info("inbox changed", operation=operation, file_id=announcement.file_id, path=path)
