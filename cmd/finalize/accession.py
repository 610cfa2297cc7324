"""Recording the accession ID that Central EGA has given a file."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sda_common import pipeline, tasks
from sda_common.central import journal
from sda_common.central.messages import Accession
from sda_common.database.connection import Database
from sda_common.database.statements import Changes, bulk_change, change
from sda_common.errors import BadMessage, NodeProblem, Postponed
from sda_common.files import changes
from sda_common.files.matching import Context, files_meant_by
from sda_common.files.records import File
from sda_common.preservation import deletion
from sda_common.states import BEING_INGESTED, Condition, State
from sda_common.worker.task import Decision, LockedPath, Outcome, Task

_MAY_YET_MOVE = (State.UPLOADED, State.FAILED)
_VERIFIED_OR_READY = (State.VERIFIED, State.READY)

_CONTENTS = "SELECT id, decrypted_sha256 FROM accessions WHERE id = ANY($1)"
# If other content has taken the ID meanwhile, a foreign key refuses the file, and the next attempt finds out why.
_RESERVE = "INSERT INTO accessions SELECT * FROM unnest($1::text[], $2::text[]) ON CONFLICT DO NOTHING"
# A mapping that is being applied may not see the file. If it was about other files, `clear` finds that out.
_CLEAR_IF_MAPPED = deletion.clear_uploads("""id = ANY($1) AND (
    EXISTS (SELECT FROM dataset_files WHERE accession_id = files.accession_id)
    OR EXISTS (SELECT FROM tasks WHERE kind = 'mapping' AND lease IS NOT NULL)
)""")
_OPEN = "SELECT inbox_path, id FROM tasks WHERE status = 'open' AND kind = 'accession' AND inbox_path = ANY($1)"
_TRIGGER_WAITS = "SELECT true FROM tasks WHERE status = 'open' AND kind = 'trigger' AND inbox_path = $1"


@dataclass(frozen=True)
class Finalizer:
    database: Database
    has_backup: bool

    async def finalize(self, task: Task) -> Decision:
        """Give an accession ID to the verified files whose content it names, and tell Central EGA."""
        accession = task.message(Accession)
        sha256s_with_this_id = {sha256 for _, sha256 in await self.database.look_up(_CONTENTS, accession.accession_id)}
        others_are_open = len(await self.database.look_up(_OPEN, task.inbox_path)) > 1

        async def decide(path: LockedPath) -> Outcome:
            meant = files_meant_by(accession, path.files, Context())
            if not meant:
                return await _without_a_file(task, accession, path)
            for file in meant:
                if others_are_open and file.state == State.VERIFIED:  # the first ID for a file is the one that it keeps
                    await journal.postpone_behind_accessions(path.sql, task.journal_id, task.inbox_path, file.decrypted)
                if sha256s_with_this_id - {file.decrypted_sha256}:
                    return _refuse(task, file, BadMessage(NodeProblem.ACCESSION_TAKEN, accession.accession_id))
            backups = [each for file in meant if self._lacks_backup(file) for each in tasks.add(pipeline.BACKUP, file)]
            if backups:
                return Outcome(backups, Postponed("the file is being backed up", at_least_seconds=10))
            completed = [each for file in meant for each in _complete(task, accession, file)]
            if sha256s_with_this_id:  # another file has the ID already, and may have been mapped by it
                completed += change(_CLEAR_IF_MAPPED, [file.id for file in meant])
            return Outcome(completed, file_id=meant[0].id)

        return decide

    def _lacks_backup(self, file: File) -> bool:
        return self.has_backup and file.state == State.VERIFIED and file.backup_copy != Condition.GOOD


def _complete(task: Task, accession: Accession, file: File) -> Changes:
    """The move to ready adds `files.completed`. A file that is ready already has that answer repeated."""
    if file.state == State.READY:
        return changes.answer(file, task.correlation_id)
    return bulk_change(_RESERVE, accession.accession_id, file.decrypted_sha256) + changes.move(
        file,
        State.READY,
        accession_id=accession.accession_id,
        correlation_id=task.correlation_id,
        username=accession.user,
        filepath=accession.filepath,
    )


async def _without_a_file(task: Task, accession: Accession, path: LockedPath) -> Outcome:
    """No file at the path takes the accession. It has come too early, or too late, or is wrong."""
    at_path, new_id = path.files, accession.accession_id
    is_being_ingested = any(file.state in BEING_INGESTED for file in at_path)
    if is_being_ingested or await path.sql.fetchval(_TRIGGER_WAITS, task.inbox_path):
        raise Postponed("the accession is held until its file has been verified")
    if not at_path and task.created_at < datetime.now(UTC) - timedelta(days=1):
        raise BadMessage(NodeProblem.ACCESSION_UNKNOWN, new_id)
    states = {file.state for file in at_path}
    if not states or (states.isdisjoint(_VERIFIED_OR_READY) and not states.isdisjoint(_MAY_YET_MOVE)):
        raise Postponed("the accession is held until its file has been ingested", code="trigger_missing")

    def has_that_content(file: File) -> bool:
        return accession.decrypted_checksums.confirms(file.decrypted)

    closest = max(at_path, key=lambda file: (has_that_content(file), file.state in _VERIFIED_OR_READY))
    if closest.state not in _VERIFIED_OR_READY:
        detail = f"{new_id}: the file is {closest.state}"
        return Outcome(changes.note(closest.id, "accession ignored", detail, task.correlation_id), file_id=closest.id)
    if has_that_content(closest):
        detail = f"it has {closest.accession_id}, and was sent {new_id}"
        return _refuse(task, closest, BadMessage(NodeProblem.ACCESSION_SECOND, detail))
    return _refuse(task, closest, BadMessage(NodeProblem.ACCESSION_MISMATCH, new_id))


def _refuse(task: Task, file: File, why: BadMessage) -> Outcome:
    shown = changes.note(file.id, "accession refused", str(why), task.correlation_id)
    if file.state == State.VERIFIED:
        shown += changes.update(file, error_code=why.problem.code, reason=str(why))
    return Outcome(shown, why, file.id)
