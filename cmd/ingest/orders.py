"""Central EGA's triggers and cancels. Those for one path come here in the order in which they were sent."""

from dataclasses import dataclass
from typing import Any

from sda_common import pipeline, tasks
from sda_common.central import journal
from sda_common.central.messages import Cancel, Checksums, Ingest
from sda_common.concurrency import in_thread
from sda_common.database.statements import Changes
from sda_common.errors import Outage, Postponed, UploadProblem
from sda_common.files import changes
from sda_common.files.matching import Context, files_meant_by
from sda_common.files.records import File
from sda_common.states import BEING_INGESTED, Canceller, State
from sda_common.storage.base import Entry, Storage
from sda_common.worker.task import Decision, LockedPath, Outcome, Task

# Rejections that say nothing of the upload's bytes, so a repeated trigger deserves another look.
_WORTH_ANOTHER_LOOK = [each.code for each in (UploadProblem.CHANGED, UploadProblem.NOT_FOUND, UploadProblem.WRONG_KEY)]


@dataclass(frozen=True)
class Orders:
    inbox: Storage

    async def trigger(self, task: Task) -> Decision:
        """Submit the upload that Central EGA asks for. If that has been done, have the answer repeated."""
        order, upload = task.message(Ingest), await self._entry_at(task.inbox_path)

        async def decide(path: LockedPath) -> Outcome:
            for earlier in path.files:
                if earlier.state == State.CANCELLED and earlier.accession_id:  # a mapping would bring it back
                    await journal.postpone_behind_mappings(path.sql, task.journal_id, earlier.accession_id)
            context = Context(upload.version if upload else None, task.created_at)
            file = next(iter(files_meant_by(order, path.files, context)), None)
            deserves_another_look = upload and file and file.error_code in _WORTH_ANOTHER_LOOK
            if file and file.state != State.UPLOADED and not deserves_another_look:
                return Outcome(_triggered_again(task, order, file), file_id=file.id)
            may_be_outdated = task.reason is not None and not file  # it has a reason if it was tried before
            if may_be_outdated and await journal.is_cancelled_since(path.sql, task.journal_id, task.inbox_path, order):
                return Outcome(remark="a later cancel passed it while it was a dead letter")
            return _submit(task, order, upload, file)

        return decide

    async def _entry_at(self, path: str) -> Entry | None:
        try:
            return await in_thread(self.inbox.stat, path)
        except Outage:
            raise
        except Exception:  # archiving meets the same trouble, and by then there is a file to record it on
            return None


def _submit(task: Task, order: Ingest, upload: Entry | None, file: File | None) -> Outcome:
    # Without a checksum from Central EGA, hold the upload to the one that the inbox announced for it.
    checksums = order.encrypted_checksums or (file.encrypted if file else Checksums())
    columns: dict[str, Any] = {
        "username": order.user,
        "filepath": order.filepath,
        "inbox_version": upload.version if upload else None,
        "size": upload.size if upload else None,
        "trigger_id": task.journal_id,
        "correlation_id": task.correlation_id,
        "announced_sha256": checksums.sha256,
        "announced_md5": checksums.md5,
    }
    if file:
        return Outcome(changes.move(file, State.SUBMITTED, **columns), file_id=file.id)
    new = File(state=State.SUBMITTED, inbox_path=task.inbox_path, **columns)
    return Outcome(changes.create(new), file_id=new.id)


def _triggered_again(task: Task, order: Ingest, file: File) -> Changes:
    is_answered_anyway = file.state in BEING_INGESTED and task.correlation_id == file.correlation_id
    return [
        *changes.note(file.id, "triggered again", None, task.correlation_id),
        *changes.update(file, trigger_id=task.journal_id, username=order.user, filepath=order.filepath),
        *([] if is_answered_anyway else tasks.add(pipeline.REPEAT_ANSWER, file, correlation_id=task.correlation_id)),
    ]


async def repeat_answer(task: Task) -> Outcome:
    """Answer a repeated trigger, under its own correlation ID."""
    if task.file.state in BEING_INGESTED:
        raise Postponed("the answer will be repeated once there is one")
    return Outcome(changes.answer(task.file, task.correlation_id))


async def cancel(task: Task) -> Decision:
    """Cancel the file that Central EGA names, unless it is in a dataset."""
    order = task.message(Cancel)

    async def decide(path: LockedPath) -> Outcome:
        for file in files_meant_by(order, path.files, Context(journal_id=task.journal_id)):
            return Outcome(await _cancel(task, path, file), file_id=file.id)
        return Outcome()

    return decide


async def _cancel(task: Task, path: LockedPath, file: File) -> Changes:
    if file.accession_id:
        await journal.postpone_behind_mappings(path.sql, task.journal_id, file.accession_id)
    elif file.state in (*BEING_INGESTED, State.VERIFIED):
        await journal.postpone_behind_accessions(path.sql, task.journal_id, file.inbox_path, file.decrypted)
    if file.state == State.CANCELLED:
        return []
    try:
        return await changes.cancel(path.sql, file, Canceller.CENTRAL, task.correlation_id, task.journal_id)
    except changes.InDataset as why:
        return changes.note(file.id, "cancel refused", str(why), task.correlation_id)
