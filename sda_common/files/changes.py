"""The changes that can be made to a file, each with the tasks that follow from it.

They are to be executed while the file's row is locked. The database refuses a move that is not allowed, and logs the
others.
"""

from collections.abc import Collection
from functools import cache
from typing import Any
from uuid import UUID

from sda_common import pipeline, tasks
from sda_common.central import journal
from sda_common.database.connection import Sql
from sda_common.database.statements import Changes, bulk_change, change
from sda_common.errors import BadUpload, Fault, NodeFault, NodeProblem, SdaError
from sda_common.files import records
from sda_common.files.records import File
from sda_common.states import Canceller, State
from sda_common.storage.bodies import Damage

MAX_REARCHIVINGS = 3

_NEXT_TASK = {kind.state: kind for kind in (pipeline.ARCHIVE, pipeline.VERIFY)}
_CANCELLED = {
    Canceller.CENTRAL: "Central EGA cancelled the file.",
    Canceller.OPERATOR: "An operator cancelled the file.",
}

_BRING_BACK = f"""
    UPDATE files SET state = 'ready', reason = NULL, cancelled_by = NULL, correlation_id = coalesce($2, correlation_id)
    WHERE id IN (
        SELECT DISTINCT ON (accession_id) id FROM files AS cancelled
        WHERE accession_id = ANY($1) AND state = 'cancelled' AND {records.IS_PRESERVED}
        AND NOT EXISTS (SELECT FROM files WHERE accession_id = cancelled.accession_id AND state = 'ready')
        ORDER BY accession_id, created_at DESC
    )
"""

_NEW_COLUMNS = (
    *("id", "state", "username", "filepath", "inbox_path", "inbox_version", "size"),
    *("trigger_id", "correlation_id", "announced_sha256", "announced_md5"),
)
_TYPES = {
    "id": "uuid",
    "state": "file_state",
    "findings": "jsonb",
    **dict.fromkeys(["size", "body_size", "decrypted_size", "trigger_id", "repairs"], "bigint"),
    **dict.fromkeys(["checked_at", "check_failed_at"], "timestamptz"),
    "inbox_cleared": "boolean",
}
"""Of the columns that are not text."""
_NOTE = "INSERT INTO events (file_id, event, detail, correlation_id) VALUES ($1, $2, $3, $4)"
_GIVE_UP_COPIES = "UPDATE copies SET unwanted = true WHERE file_id = $1"
# A trigger or a cancel that has been given up may be about a newer upload, so it stays.
_CLOSE_DEAD_LETTERS = """
    UPDATE tasks SET status = 'done' WHERE status = 'dead'
    AND (file_id = $1 OR file_id IS NULL AND kind = 'accession' AND inbox_path = $2)
"""


class InDataset(SdaError):
    """The file cannot be cancelled."""


def create(file: File) -> Changes:
    query = f"INSERT INTO files ({', '.join(_NEW_COLUMNS)}) SELECT * FROM {_rows_of(_NEW_COLUMNS)}"
    return bulk_change(query, *(getattr(file, name) for name in _NEW_COLUMNS)) + next_step(file)


def update(file: File, **columns: Any) -> Changes:
    return bulk_change(_update_of(tuple(columns)), file.id, *columns.values())


def move(file: File, state: State, why: Fault | str | None = None, /, **columns: Any) -> Changes:
    """Move a file to another state, and set off what follows in that state."""
    columns |= {"state": state, "error_code": why.problem.code if isinstance(why, Fault) else None}
    columns["reason"] = why and str(why)
    return update(file, **columns) + next_step(file.with_columns(columns))


def next_step(file: File) -> Changes:
    """The task that a file waits for in its state, or else what Central EGA is told of it."""
    if kind := _NEXT_TASK.get(file.state):
        return tasks.add(kind, file)
    if file.state == State.VERIFIED:  # its accession may have come early
        return answer(file, file.correlation_id) + tasks.wake(pipeline.ACCESSION, file.inbox_path)
    return answer(file, file.correlation_id)


def answer(file: File, correlation_id: str) -> Changes:
    message = file.answer()
    return tasks.send(message, file.username, correlation_id, file.id, file.inbox_path) if message else []


def reject(file: File, why: BadUpload) -> Changes:
    return discard_body(file) + move(file, State.REJECTED, why)


def archive_again(file: File, damage: Damage) -> Changes:
    """For a file that is not ready yet, whose upload is therefore still in the inbox."""
    fault = NodeFault(NodeProblem.ARCHIVE_DAMAGED, str(damage))
    if file.repairs >= MAX_REARCHIVINGS:
        raise fault
    return move(file, State.SUBMITTED, fault, repairs=file.repairs + 1)


async def cancel(sql: Sql, file: File, by: Canceller, correlation_id: str, journal_id: int | None = None) -> Changes:
    """`journal_id` is that of Central EGA's message. A worker that has the file notices at its next heartbeat."""
    if file.state == State.READY and not file.erased_at:
        await _require_no_dataset(sql, file, journal_id)
    may_have_a_body = file.body_sha256 or file.state not in (State.UPLOADED, State.REJECTED)
    return [
        *change(_CLOSE_DEAD_LETTERS, file.id, file.inbox_path),
        *(discard_body(file) if may_have_a_body else []),
        *move(file, State.CANCELLED, _CANCELLED[by], cancelled_by=by, correlation_id=correlation_id),
    ]


async def _require_no_dataset(sql: Sql, file: File, journal_id: int | None) -> None:
    if datasets := await records.datasets_of(sql, file):
        raise InDataset(f"it is in the dataset {', '.join(datasets)}")
    if file.accession_id and (datasets := await journal.datasets_awaiting(sql, journal_id, file.accession_id)):
        raise InDataset(f"Central EGA has mapped it to the dataset {', '.join(datasets)}")


async def bring_back(sql: Sql, accession_ids: Collection[str], correlation_id: str | None = None) -> None:
    """Make a cancelled file ready again for each of a dataset's IDs that no ready file has.

    To some at Central EGA, a cancel only means that the inbox can be cleaned up, and a mapping may follow it.
    """
    await sql.execute(_BRING_BACK, accession_ids, correlation_id)


def discard_body(file: File) -> Changes:
    """Have the file's copies and its header removed, unless they are protected."""
    return [] if file.is_protected else change(_GIVE_UP_COPIES, file.id) + tasks.add(pipeline.DISCARD, file)


def drop_header(file: File) -> Changes:
    return change("DELETE FROM headers WHERE file_id = $1", file.id)


def note(file_id: UUID, event: str, detail: str | None = None, correlation_id: str | None = None) -> Changes:
    """Log something that happened to a file without changing its state."""
    return change(_NOTE, file_id, event, detail, correlation_id)


@cache
def _update_of(columns: tuple[str, ...]) -> str:
    assignments = ", ".join(f"{name} = new.{name}" for name in columns)
    rows = _rows_of(("id", *columns))
    return f"UPDATE files SET {assignments} FROM {rows} WHERE files.id = new.id AND files.id = ANY($1)"


@cache
def _rows_of(columns: tuple[str, ...]) -> str:
    arrays = ", ".join(f"${number}::{_TYPES.get(name, 'text')}[]" for number, name in enumerate(columns, 1))
    return f"unnest({arrays}) AS new ({', '.join(columns)})"
