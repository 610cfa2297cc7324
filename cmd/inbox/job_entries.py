"""Tying each entry of a job to its file, or unpacking it if it is a bundle."""

from contextlib import ExitStack
from dataclasses import dataclass
from uuid import UUID

import structlog

from inbox.announcer import Announcer
from inbox.bundles import is_bundle
from inbox.unpacker import Unpacker
from sda_common import tasks
from sda_common.concurrency import in_thread
from sda_common.database.connection import Database
from sda_common.database.statements import Changes, bulk_change, change
from sda_common.errors import BadUpload, LeaseLost, Outage, Postponed, UploadProblem, describe
from sda_common.files.digests import UploadDigests, announced_digests
from sda_common.preservation import deletion
from sda_common.preservation.storages import Storages
from sda_common.storage.base import Changed, Missing, NotAFile, Reader
from sda_common.storage.digests import Digests
from sda_common.storage.layout import is_temporary
from sda_common.submissions import with_tasks
from sda_common.worker.outcomes import deaths_left, is_last_attempt
from sda_common.worker.settings import DaemonSettings
from sda_common.worker.task import Outcome, Task

log = structlog.get_logger()

_PENDING = "SELECT id, job_id, inbox_path, sha256, md5 FROM job_entries WHERE id = ANY($1) AND is_pending"
_READY = """
    SELECT id FROM files WHERE inbox_path = $1 AND state = 'ready'
    AND (encrypted_sha256 = $2 OR $2 IS NULL AND ($3::text IS NULL OR announced_md5 = $3))
    ORDER BY created_at DESC LIMIT 1
"""
_SETTLE = """
    UPDATE job_entries SET is_pending = false, settled_at = now(), file_id = new.file_id, error_code = new.error_code,
        reason = new.reason
    FROM unnest($1::bigint[], $2::uuid[], $3::text[], $4::text[]) AS new (id, file_id, error_code, reason)
    WHERE job_entries.id = new.id AND job_entries.id = ANY($1)
"""
# By this the file itself shows whether it has the checksum that its uploader meant.
_NOTE_COMPARED = """
    UPDATE job_entries SET compared_file_id = (
        SELECT id FROM files WHERE inbox_path = job_entries.inbox_path AND inbox_version = new.version
        ORDER BY created_at DESC LIMIT 1
    ) FROM unnest($1::bigint[], $2::text[]) AS new (entry_id, version) WHERE id = entry_id AND id = ANY($1)
"""
# A bundle's members get their tasks only when they are all out.
_LIST_MEMBERS = """
    INSERT INTO job_entries (job_id, bundle_id, is_pending, inbox_path, filepath)
    SELECT $1, $2, true, key, substr(key, strpos(key, '/') + 1) FROM unnest($3::text[]) AS key
"""
_DROP_MEMBERS = "DELETE FROM job_entries WHERE bundle_id = $1"
_TAKE_UP_MEMBERS = with_tasks("UPDATE job_entries SET is_pending = true WHERE bundle_id = $1")


@dataclass(frozen=True)
class JobEntry:
    id: int
    job_id: UUID
    inbox_path: str | None
    """None if its filepath leads to no file of its user's."""
    sha256: str | None
    md5: str | None

    def link(self, file_id: UUID | None) -> Changes:
        return bulk_change(_SETTLE, self.id, file_id, None, None)

    def refuse(self, why: BadUpload) -> Changes:
        return change(_DROP_MEMBERS, self.id) + bulk_change(_SETTLE, self.id, None, why.problem.code, describe(why))


@dataclass(frozen=True)
class EntryTaker:
    storages: Storages
    announcer: Announcer
    unpacker: Unpacker
    settings: DaemonSettings

    @property
    def _database(self) -> Database:
        return self.storages.database

    async def take(self, task: Task) -> Outcome:
        """Whatever is wrong with the upload fails the entry. The file's row is left alone."""
        found = await self._database.look_up(_PENDING, int(task.subject or 0))
        if not found:
            return Outcome()
        entry = JobEntry(**found[0])
        # One more death would make the task a dead letter, which would leave its job pending for ever.
        if deaths_left(task, self.settings) <= 1 and task.starts > 2:
            return Outcome(entry.refuse(BadUpload(UploadProblem.UNREADABLE)))
        try:
            return await self._look_at(task, entry)
        except (Postponed, Outage, LeaseLost):
            raise
        except Changed:
            raise Postponed("the upload is changing") from None
        except BadUpload as why:
            return Outcome(entry.refuse(why))
        except NotAFile:
            return Outcome(entry.refuse(BadUpload(UploadProblem.NOT_A_FILE)))
        except Missing:
            return Outcome(await self._settle_missing(entry))
        except Exception:
            if not is_last_attempt(task, self.settings):
                raise
            log.exception("cannot take a submitted file", job_id=entry.job_id, path=entry.inbox_path)
            return Outcome(entry.refuse(BadUpload(UploadProblem.UNREADABLE)))

    async def _settle_missing(self, entry: JobEntry) -> Changes:
        if file_id := await self._database.fetchval(_READY, entry.inbox_path, entry.sha256, entry.md5):
            return entry.link(file_id)  # it is gone because it has been mapped
        await self.storages.require_current_database("inbox")
        return entry.refuse(BadUpload(UploadProblem.NOT_FOUND))

    async def _look_at(self, task: Task, entry: JobEntry) -> Outcome:
        name = self.announcer.name_of(entry.inbox_path or "")
        if not (entry.inbox_path and name) or is_temporary(entry.inbox_path):
            raise BadUpload(UploadProblem.BAD_REQUEST, "the path leaves your folder, or is a temporary name")
        with ExitStack() as stack:
            upload = await in_thread(stack.enter_context, self.storages["inbox"].open(entry.inbox_path))
            is_packed = await in_thread(is_bundle, upload)
            if not task.is_large and (is_packed or (entry.md5 and upload.entry.size > tasks.LARGE)):
                return task.as_a_large_one(upload.entry.size)
            if is_packed:
                await self._unpack(task, entry, upload)
                return Outcome()
            digests = await self._announced_digests(upload)
            compared = bulk_change(_NOTE_COMPARED, entry.id, upload.entry.version) if entry.sha256 or entry.md5 else []
            try:
                _compare(entry, {"sha256": digests.sha256})
                if entry.md5:
                    await in_thread(_read_and_compare, entry, upload)
            except BadUpload as why:
                return Outcome(entry.refuse(why) + compared)
            file_id = await self.announcer.upload(upload.entry, name, digests, is_named_by_a_job=True)
            return Outcome(entry.link(file_id) + compared)

    async def _announced_digests(self, upload: Reader) -> UploadDigests:
        if digests := (await announced_digests(self._database, upload.entry.key)).get(upload.entry.version):
            return digests
        raise Postponed("the upload has yet to be announced", 600, at_least_seconds=60)  # which wakes this task

    async def _unpack(self, task: Task, entry: JobEntry, bundle: Reader) -> None:
        """Members are listed before they appear, so that the job's inspectors apply however soon they are triggered."""
        if entry.sha256 or entry.md5:
            await in_thread(_read_and_compare, entry, bundle)
        with ExitStack() as stack:
            planned = await in_thread(stack.enter_context, self.unpacker.plan(bundle))
            await task.save(
                change(_DROP_MEMBERS, entry.id) + change(_LIST_MEMBERS, entry.job_id, entry.id, list(planned))
            )
            await in_thread(self.unpacker.unpack, planned)
        await task.save(change(_TAKE_UP_MEMBERS, entry.id) + entry.link(None))
        try:
            await deletion.delete(self.storages, deletion.UnpackedBundle(bundle.entry))
        except Exception as error:
            log.warning(
                "an unpacked bundle stays in the inbox", job_id=entry.job_id, path=entry.inbox_path, error=error
            )


def _read_and_compare(entry: JobEntry, upload: Reader) -> None:
    _compare(entry, Digests(with_md5=bool(entry.md5)).of(upload.chunks()))


def _compare(entry: JobEntry, found: dict[str, str]) -> None:
    for kind, value in found.items():
        if getattr(entry, kind) not in (None, value):
            raise BadUpload(UploadProblem.CHECKSUM_MISMATCH, f"its {kind} is {value}")
