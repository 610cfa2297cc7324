"""Applies Central EGA's ingest and cancel messages to files, in the order in which they were sent.

The two travel on different queues to different replicas, so they arrive in any order. A message is therefore only
a prompt: whoever gets one applies every order for that path which the journal holds up to it, oldest first.
"""

import json
from dataclasses import dataclass
from datetime import datetime

from asyncpg import Record

from sda_common.concurrency import in_thread
from sda_common.database import files, turns
from sda_common.database.connection import Database, Sql
from sda_common.database.files import File
from sda_common.errors import NodeProblem, Outage, Refusal, UploadProblem
from sda_common.messaging.messages import Cancel, Checksums, Ingest
from sda_common.states import State
from sda_common.storage.base import Entry, Storage

_PATH = """
    SELECT inbox_path, EXISTS (
        SELECT FROM journal WHERE inbox_path = entry.inbox_path AND id <= entry.id AND type = 'ingest' AND NOT applied
    ) FROM journal AS entry WHERE id = $1 AND type IN ('ingest', 'cancel')
"""
_PENDING = """
    SELECT id, received_at, type, body, correlation_id, applied, file_id FROM journal
    WHERE inbox_path = $1 AND type IN ('ingest', 'cancel') AND (id = $2 OR id < $2 AND NOT applied)
    ORDER BY id
"""
# Rejections that say nothing of the upload's bytes, so a repeated order deserves another look.
_MAY_HAVE_PASSED = [each.code for each in (UploadProblem.CHANGED, UploadProblem.NOT_FOUND, UploadProblem.WRONG_KEY)]
_AWAITING_ITS_ACCESSION = (State.SUBMITTED, State.ARCHIVED, State.VERIFIED)
_APPLIED = "UPDATE journal SET applied = true, file_id = $2 WHERE id = $1"


@dataclass(frozen=True)
class Orders:
    database: Database
    inbox: Storage

    async def apply_up_to(self, journal_id: int | None) -> File | None:
        """Return the file that the order in this journal entry is about."""
        found = await self.database.fetch(_PATH, journal_id)
        if not found:
            raise Refusal(NodeProblem.INVALID_MESSAGE, "the journal has no such order from Central EGA")
        path, submits = found[0]
        upload = await self._entry_at(path) if submits else None  # a cancel alone works without the inbox

        async def apply(sql: Sql) -> File | None:
            at_path = _Path(sql, path, upload, await files.lock_path(sql, path))
            file_id = None
            for entry in await sql.fetch(_PENDING, path, journal_id):
                file_id = entry["file_id"]
                if not entry["applied"]:
                    fields = json.loads(entry["body"])
                    if entry["type"] == "ingest":
                        file = await at_path.submit(Ingest.model_validate(fields), entry)
                    else:
                        file = await at_path.cancel(Cancel.model_validate(fields), entry)
                    file_id = file.id if file else None
                    await sql.execute(_APPLIED, entry["id"], file_id)
            return next((file for file in at_path.files if file.id == file_id), None)

        return await self.database.transact(apply)

    async def _entry_at(self, path: str) -> Entry | None:
        try:
            return await in_thread(self.inbox.stat, path)
        except Outage:
            raise
        except Exception:  # archiving meets the same trouble, and by then there is a file to record it on
            return None


@dataclass
class _Path:
    """The locked files of one inbox path, newest first, and what the inbox holds there now."""

    sql: Sql
    path: str
    upload: Entry | None
    files: list[File]

    @property
    def version(self) -> str | None:
        return self.upload.version if self.upload else None

    async def submit(self, order: Ingest, entry: Record) -> File | None:
        journal_id, correlation_id = entry["id"], entry["correlation_id"]
        for earlier in self.files:
            if earlier.state == State.CANCELLED and earlier.accession_id:  # a mapping would bring it back
                await turns.after_mappings(self.sql, journal_id, earlier.accession_id)
        file = self._upload_meant_by(order.encrypted_checksums, entry["received_at"])
        if file and file.state != State.UPLOADED and not (self.upload and file.error_code in _MAY_HAVE_PASSED):
            await files.note(self.sql, file.id, "triggered again", None, correlation_id)
            spelling = {"username": order.user, "filepath": order.filepath}
            return self._keep(await files.update(self.sql, file, trigger_id=journal_id, **spelling))

        # Without a checksum from Central EGA, hold the upload to the one that the inbox announced for it.
        checksums = order.encrypted_checksums or (file.encrypted if file else Checksums())
        columns = {
            "username": order.user,
            "filepath": order.filepath,
            "inbox_version": self.version,
            "size": self.upload.size if self.upload else None,
            "trigger_id": journal_id,
            "correlation_id": correlation_id,
            "announced_sha256": checksums.sha256,
            "announced_md5": checksums.md5,
        }
        if file:
            return self._keep(await files.move(self.sql, file, State.SUBMITTED, **columns))
        return self._keep(await files.create(self.sql, state=State.SUBMITTED, inbox_path=self.path, **columns))

    async def cancel(self, order: Cancel, entry: Record) -> File | None:
        journal_id, correlation_id = entry["id"], entry["correlation_id"]
        checksums = order.encrypted_checksums
        candidates = [file for file in self.files if not checksums.contradicts(file.encrypted)]
        # The upload that was submitted last, even if it is cancelled already: a repeat must not reach an older one.
        file = max(
            candidates, key=lambda each: (checksums.confirms(each.encrypted), each.trigger_id or 0), default=None
        )
        if file is None:
            return None
        if file.accession_id:
            await turns.after_mappings(self.sql, journal_id, file.accession_id)
        elif file.state in _AWAITING_ITS_ACCESSION:
            await turns.after_accessions(self.sql, journal_id, self.path, file.decrypted)
        if file.state == State.CANCELLED:
            return file
        why = "Central EGA cancelled the file."
        try:
            return self._keep(await files.cancel(self.sql, file, why, correlation_id, journal_id))
        except files.InDataset as refusal:
            await files.note(self.sql, file.id, "cancel refused", str(refusal), correlation_id)
            return file

    def _upload_meant_by(self, checksums: Checksums, received_at: datetime) -> File | None:
        """The file that an ingest order is about, or None if it is about a new upload."""
        # An order that was still queued when an operator cancelled its file must not bring the upload back.
        alive = [
            file
            for file in self.files
            if file.state != State.CANCELLED or (file.reason == files.BY_AN_OPERATOR and file.state_since > received_at)
        ]
        for file in alive:
            if file.state != State.REJECTED and checksums.confirms(file.encrypted):
                return file
            if file.state == State.UPLOADED and not checksums:  # all that Central EGA has been told of
                return file
        for file in alive:
            # When the inbox holds nothing, there is no newer upload for the order to mean.
            unchanged = file.inbox_version == self.version or (self.version is None and file is self.files[0])
            if unchanged and (file.state == State.UPLOADED or _same_request(checksums, file)):
                return file
        return None

    def _keep(self, file: File) -> File:
        others = [each for each in self.files if each.id != file.id]
        self.files = sorted([file, *others], key=lambda each: each.created_at, reverse=True)
        return file


def _same_request(checksums: Checksums, file: File) -> bool:
    """After a mismatch, only the very same checksums ask for the same answer."""
    if file.error_code == UploadProblem.CHECKSUM_MISMATCH.code:
        return checksums == Checksums(sha256=file.announced_sha256, md5=file.announced_md5)
    return not checksums.contradicts(file.encrypted)
