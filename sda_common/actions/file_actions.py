"""Retrying and cancelling files. Each file is changed in a transaction of its own, which records who did it."""

from collections.abc import Awaitable, Callable, Iterable

from sda_common import tasks
from sda_common.actions import action_log
from sda_common.database import statements
from sda_common.database.connection import Database, Sql
from sda_common.errors import NodeProblem
from sda_common.files import changes, records
from sda_common.files.records import IS_IN_THE_INBOX, IS_SUPERSEDED, File
from sda_common.reports.lookup import FileView
from sda_common.states import Canceller, State

_NOTE = "INSERT INTO events (file_id, event, detail, actor) VALUES ($1, $2, $3, $4)"
_OF_THE_FILE = "(file_id = $1 OR file_id IS NULL AND inbox_path = $2)"  # a message names only its path until it ends
_BRING_FORWARD = f"""
    UPDATE tasks SET due_at = now() WHERE status = 'open' AND error_code = 'retry' AND lease IS NULL AND {_OF_THE_FILE}
    RETURNING kind
"""
# Central EGA's messages are tried again, unless they were refused. The other tasks make way for the file's next one.
_REOPEN_MESSAGES = f"""
    UPDATE tasks SET {tasks.REOPEN}, due_at = now(), file_id = NULL
    WHERE status = 'dead' AND {tasks.NAMES_A_PATH} AND error_code NOT LIKE 'accession%'
    AND {_OF_THE_FILE} RETURNING kind
"""
_CLOSE_OTHERS = "UPDATE tasks SET status = 'done' WHERE status = 'dead' AND file_id = $1 AND kind <> 'accession'"

_WAS_REMOVED = f"""
    SELECT NOT {IS_IN_THE_INBOX} AND EXISTS (SELECT FROM events WHERE file_id = $1 AND event = 'upload removed')
    FROM files WHERE id = $1
"""

_NEEDS_THE_INBOX = (NodeProblem.ARCHIVE_DAMAGED.code, NodeProblem.UPLOAD_GONE.code, NodeProblem.UPLOAD_DAMAGED.code)
_NEXT_STEP = {State.SUBMITTED: "archive", State.ARCHIVED: "verify", State.VERIFIED: "ask for its accession ID"}


class ActionResult(FileView):
    """The file as it was before the action."""

    changed: bool
    result: str
    refused: bool
    """The action could not be done. A file that is already as it is meant to be is neither changed nor refused."""

    @classmethod
    def about(cls, file: File, result: str, *, changed: bool = False, refused: bool = False) -> "ActionResult":
        return cls(**dict(FileView.of(file)), changed=changed, result=result, refused=refused)


class Refused(Exception):
    pass


class _NothingToDo(Exception):
    pass


class _DryRun(Exception):
    pass


async def retry(
    database: Database, chosen: Iterable[File], actor: str, *, dry_run: bool = False, by_name: bool = True
) -> list[ActionResult]:
    """A filter or a list may well hold files that have nothing to retry. For one given `by_name`, that is a refusal."""

    async def retry_one(sql: Sql, file: File) -> str:
        if result := await _retry(sql, file):
            return result
        raise (Refused if by_name else _NothingToDo)(f"it is {file.state}")

    return [await _act(database, file, "retry", retry_one, actor, dry_run) for file in chosen]


async def cancel(
    database: Database,
    chosen: Iterable[File],
    actor: str,
    *,
    dry_run: bool = False,
    spare_ready: bool = False,
) -> list[ActionResult]:
    """`spare_ready` is for a choice that was made from a list or a page, on which no file need have been ready."""

    async def cancel_one(sql: Sql, file: File) -> str:
        if file.state == State.CANCELLED:
            raise _NothingToDo("it is already cancelled")
        if file.state == State.READY and spare_ready:
            raise Refused("it is ready, and was not chosen as a ready file")
        await statements.execute(sql, await changes.cancel(sql, file, Canceller.OPERATOR, file.correlation_id))
        return "cancel, and keep the body" if file.is_protected else "cancel"

    return [await _act(database, file, "cancel", cancel_one, actor, dry_run) for file in chosen]


async def resume(sql: Sql, file: File) -> State:
    """Have a failed file go on from what it has been proven to have, or from the inbox if that is no good body."""
    if file.body_sha256 and file.error_code not in _NEEDS_THE_INBOX:
        state = State.VERIFIED if file.decrypted_sha256 else State.ARCHIVED
        await statements.execute(sql, changes.move(file, state))
        return state
    return await _read_again(sql, file, repairs=int(bool(file.body_sha256)))


async def _read_again(sql: Sql, file: File, **columns: object) -> State:
    if await sql.fetchval(f"SELECT {IS_SUPERSEDED} FROM files WHERE id = $1", file.id):
        raise Refused("a newer upload has taken its path")  # which would be rejected for not being this one
    await statements.execute(sql, changes.move(file, State.SUBMITTED, **columns))
    return State.SUBMITTED


async def note(sql: Sql, file: File, action: str, result: str | None, actor: str) -> None:
    await sql.execute(_NOTE, file.id, action, result, actor)


async def _retry(sql: Sql, file: File) -> str | None:
    is_unfinished = file.state in (State.UPLOADED, State.FAILED, *_NEXT_STEP)
    reopened = await sql.fetch(_REOPEN_MESSAGES, file.id, file.inbox_path) if is_unfinished else []
    if file.state == State.FAILED:
        await sql.execute(_CLOSE_OTHERS, file.id)
        return _NEXT_STEP[await resume(sql, file)]
    if waiting := {kind for (kind,) in reopened + await sql.fetch(_BRING_FORWARD, file.id, file.inbox_path)}:
        return f"try its {' and '.join(sorted(waiting))} task again now"
    if file.state == State.REJECTED:
        if await sql.fetchval(_WAS_REMOVED, file.id):
            raise _NothingToDo("an operator has removed its upload")
        return _NEXT_STEP[await _read_again(sql, file, inbox_version=None, repairs=0)]
    if file.state not in _NEXT_STEP:
        return None
    await statements.execute(sql, changes.next_step(file))
    return _NEXT_STEP[file.state]


async def _act(
    database: Database,
    file: File,
    action: str,
    do: Callable[[Sql, File], Awaitable[str]],
    actor: str,
    dry_run: bool,
) -> ActionResult:
    async def write(sql: Sql) -> str:
        at_path = await records.lock_path(sql, file.inbox_path)
        current = next((each for each in at_path if each.id == file.id), None)
        if current is None:
            raise Refused("it has just been renamed")
        if current.state == State.READY and file.state != State.READY:
            raise (Refused if action == "cancel" else _NothingToDo)("it has just become ready")
        await action_log.record(sql, actor, f"{action} file", file.id)
        result = await do(sql, current)
        await note(sql, file, action, result, actor)
        if dry_run:  # rolled back, so that it tells exactly what a real run would do
            raise _DryRun(f"would {result}")
        return f"will {result}"

    changed = refused = False
    try:
        result = await database.transact(write)
        changed = True
    except _DryRun as would:
        result = str(would)
    except (Refused, changes.InDataset, _NothingToDo) as why:
        result, refused = f"left alone: {why}", not isinstance(why, _NothingToDo)
    return ActionResult.about(file, result, changed=changed, refused=refused)
