"""Replaying and discarding dead letters."""

from uuid import UUID

from sda_common import pipeline, tasks
from sda_common.actions import action_log, file_actions
from sda_common.database.connection import Database, Sql
from sda_common.errors import SdaError
from sda_common.files import records
from sda_common.files.records import File
from sda_common.reports import dead_letters
from sda_common.reports.dead_letters import DeadLetter, LetterReport
from sda_common.reports.lookup import NotFound
from sda_common.states import State

# A message from Central EGA looks for its file anew. A file may have another open task of the kind by now.
_REOPEN = f"""
    UPDATE tasks SET {tasks.REOPEN}, due_at = now(),
        file_id = CASE WHEN NOT {tasks.NAMES_A_PATH} THEN file_id END
    WHERE id = $1 AND status = 'dead' AND NOT EXISTS (
        SELECT FROM tasks AS other
        WHERE other.status = 'open'
        AND (other.file_id, other.kind, other.lock) = (tasks.file_id, tasks.kind, tasks.lock)
    )
"""
_LOCK = "SELECT true FROM tasks WHERE id = $1 AND status = 'dead' FOR NO KEY UPDATE"
_CLOSE = "UPDATE tasks SET status = 'done' WHERE id = $1 AND status = 'dead'"


class AlreadySettled(NotFound):
    pass


async def unsettled(database: Database, letter_id: UUID) -> LetterReport:
    letter = await dead_letters.get(database, letter_id)
    if letter.is_settled:
        step = next(step for step in reversed(letter.story) if step.what != "done")
        raise AlreadySettled(f"There is no dead letter {letter_id} any more: it was {step.what} by {step.actor}.")
    return letter


async def replay(database: Database, letter_id: UUID, actor: str) -> LetterReport:
    """Try the task again, with all its attempts. A file that had failed with it is resumed."""
    letter = await unsettled(database, letter_id)
    if letter.kind == pipeline.PARKED.name and letter.body is None:
        raise SdaError("The message was of no known type, so its body was not kept. Ask Central EGA to send it again.")

    async def write(sql: Sql) -> None:
        file = await _record(sql, letter, "replay", actor)
        if file and file.state == State.FAILED:
            await file_actions.resume(sql, file)
        await sql.execute(_REOPEN, letter.id)
        await sql.execute(_CLOSE, letter.id)

    try:
        await database.transact(write)
    except file_actions.Refused as why:
        raise SdaError(f"Its file cannot be resumed: {why}. Run `sda files cancel {letter.file_id}`.") from None
    return await dead_letters.get(database, letter_id)


async def discard(database: Database, letter_id: UUID, actor: str) -> LetterReport:
    """Take the task off the list. Its file stays as it is."""
    letter = await unsettled(database, letter_id)
    if letter.kind in (pipeline.SUBMISSION.name, pipeline.JOB_ENTRY.name):
        raise SdaError("Its job would stay pending for ever. Replay it instead.")

    async def write(sql: Sql) -> None:
        file = await _record(sql, letter, "discard", actor)
        if letter.kind == pipeline.CLEAR.name and file and file.erased_at:
            raise SdaError("The upload of an erased file would stay in the inbox. Replay it instead.")
        await sql.execute(_CLOSE, letter.id)

    await database.transact(write)
    return await dead_letters.get(database, letter_id)


async def _record(sql: Sql, letter: DeadLetter, action: str, actor: str) -> File | None:
    """Comes first, since everybody locks a file before its tasks."""
    await action_log.record(sql, actor, f"{action} dead letter", letter.id)
    file = await records.get(sql, letter.file_id, lock=True) if letter.file_id else None
    if not await sql.fetchval(_LOCK, letter.id):
        raise AlreadySettled(f"The dead letter {letter.id} has just been settled.")
    if file:
        await file_actions.note(sql, file, f"{action} dead letter", letter.reason, actor)
    return file
