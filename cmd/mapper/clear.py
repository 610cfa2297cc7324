"""Removing a mapped or erased file's upload from the inbox, and nothing else that has come to lie at its path."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sda_common import pipeline, tasks
from sda_common.concurrency import in_thread
from sda_common.errors import Postponed, describe
from sda_common.files import changes, records
from sda_common.files.records import File
from sda_common.preservation import deletion
from sda_common.preservation.storages import Storages
from sda_common.states import State
from sda_common.storage.base import Changed, Entry, Locked, Missing, Unguarded
from sda_common.storage.digests import sha256_of
from sda_common.worker.task import Decision, LockedPath, Outcome, Task

# The longer an upload has had to stay, the less often it is tried, since each try reads the whole body.
_SHORTEST_WAIT_SECONDS = 60
_LONGEST_WAIT_SECONDS = 7 * 24 * 3600
_MAPPED = "SELECT DISTINCT accession_id FROM dataset_files WHERE accession_id = ANY($1)"
_SAME_BYTES = """
    SELECT inbox_path FROM inbox_entries
    WHERE sha256 = $1 AND inbox_path <> $2 AND split_part(inbox_path, '/', 1) = split_part($2, '/', 1)
"""


@dataclass(frozen=True)
class Clearer:
    storages: Storages

    async def clear(self, task: Task) -> Outcome | Decision:
        file = task.file
        if file.erased_at:
            return await self._erase_uploads(task)
        if file.inbox_cleared or file.state != State.READY:
            return Outcome()
        if not await self.storages.database.look_up(_MAPPED, file.accession_id):
            return partial(_unless_mapped_again, file)
        try:
            event, detail = await self._remove_upload(task)
        except (deletion.StillNeeded, Unguarded, Locked) as why:
            return _try_later(task, why)
        return Outcome(changes.update(file, inbox_cleared=True) + changes.note(file.id, event, detail))

    async def _remove_upload(self, task: Task) -> tuple[str, str | None]:
        """Return the event for the file's timeline, and its detail."""
        try:
            upload = deletion.Upload(task.file, await in_thread(self._upload_of, task, task.file.inbox_path))
        except Missing:
            return "inbox copy gone", None
        except Changed:
            return "inbox copy kept", "another upload has its path"
        try:
            await deletion.delete(self.storages, upload, task.track)
        except Changed:
            raise deletion.StillNeeded("it, or a copy of its body, changed at the last moment") from None
        return "inbox copy removed", None

    async def _erase_uploads(self, task: Task) -> Outcome:
        """Its uploader may have renamed the upload, or have sent it twice. Central EGA is told of each removal."""
        file = task.file
        elsewhere = await self.storages.database.fetch(_SAME_BYTES, file.encrypted.sha256, file.inbox_path)
        why_one_stays = None
        for path in (file.inbox_path, *(path for (path,) in elsewhere)):
            entry = None
            with suppress(Missing, Changed):
                entry = await in_thread(self._upload_of, task, path)
            try:
                await deletion.delete(self.storages, deletion.ErasedUpload(file, path, entry))
            except (deletion.StillNeeded, Unguarded, Locked) as why:
                why_one_stays = why
        return _try_later(task, why_one_stays) if why_one_stays else Outcome(changes.update(file, inbox_cleared=True))

    def _upload_of(self, task: Task, path: str) -> Entry:
        """Raises Changed unless the inbox has the file's very bytes at the path. An untouched file is not read."""
        file, inbox = task.file, self.storages["inbox"]
        inbox.recover(path)
        with inbox.open(path) as upload:
            if upload.entry.version == file.inbox_version or (
                upload.entry.size == file.size and sha256_of(task.track(upload.chunks())) == file.encrypted.sha256
            ):
                return upload.entry
        raise Changed(path)


async def _unless_mapped_again(file: File, path: LockedPath) -> Outcome:
    """A mapping that finds this task open adds no other."""
    if await records.datasets_of(path.sql, file):
        raise Postponed("the file has just been mapped again", at_most_seconds=0)
    return Outcome()


def _try_later(task: Task, why: Exception) -> Outcome:
    later = Postponed(str(why), _LONGEST_WAIT_SECONDS, "upload_kept", _SHORTEST_WAIT_SECONDS)
    note = [] if task.reason == describe(later) else changes.note(task.file.id, "inbox copy kept", str(why))
    repair = tasks.add(pipeline.REPAIR, task.file) if isinstance(why, deletion.NoGoodCopy) else []
    return Outcome(note + repair, later)
