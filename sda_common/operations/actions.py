"""Retrying and cancelling files. Each file is changed in a transaction of its own, which records who did it."""

from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta

from sda_common.database import files
from sda_common.database.connection import Database, Sql
from sda_common.database.files import MESSAGES_OF_FILE, File
from sda_common.errors import NodeProblem, SdaError
from sda_common.operations import action_log, lookup
from sda_common.operations.lookup import FileView, Filter
from sda_common.states import State

_NOTE = "INSERT INTO events (file_id, event, detail, actor) VALUES ($1, $2, $3, $4)"
# Sending one twice does no harm. Those that wait for a date, or are Central EGA's to answer, are left alone.
_SEND_AGAIN = f"""
    UPDATE outbox SET status = 'unsent', due_at = now(), reason = coalesce(reason, 'an operator sent it again')
    WHERE {MESSAGES_OF_FILE} AND routing_key NOT LIKE 'files.%'
    AND (status = 'unsent' AND error_code = 'retry' OR status = 'sent' AND routing_key = ANY (
        -- A message of a stage that the file has passed is only waiting to be marked as handled.
        CASE $2::text WHEN 'uploaded' THEN '{{ingest}}' WHEN 'submitted' THEN '{{ingest, rearchive}}'
        WHEN 'archived' THEN '{{archived}}' WHEN 'cancelled' THEN '{{discard}}' ELSE '{{}}' END::text[] || '{{cancel}}'
    ))
    RETURNING routing_key
"""
# The message that takes their place starts with all its attempts. Only an accession has no such replacement.
_REVIVE_DEAD_LETTERS = f"""
    UPDATE outbox
    SET status = CASE routing_key WHEN 'accession' THEN 'unsent' ELSE 'handled' END::message_status,
        attempts = 0, due_at = now(), error_code = NULL
    WHERE status = 'dead' AND error_code NOT LIKE 'accession%' AND {MESSAGES_OF_FILE}
"""
_NEXT_STEP = {State.SUBMITTED: "archive", State.ARCHIVED: "verify", State.VERIFIED: "ask for its accession ID"}


class Outcome(FileView):
    """The file as it was before the action."""

    changed: bool
    result: str


class _NothingToDo(Exception):
    pass


class _DryRun(Exception):
    pass


async def select(database: Database, wanted: Filter) -> list[File]:
    """The files that a filter picks for an action. Ready files are picked only by naming their state."""
    if wanted == Filter() or "" in dict(wanted).values():
        raise SdaError("Name the files, or give a filter that is not empty.")
    return [file for file in await lookup.list_files(database, wanted) if wanted.state or file.state != State.READY]


async def retry(database: Database, chosen: Iterable[File], actor: str, *, dry_run: bool = False) -> list[Outcome]:
    return [await _act(database, file, "retry", _retry, actor, dry_run) for file in chosen]


async def cancel(
    database: Database, chosen: Iterable[File], actor: str, grace: timedelta, *, dry_run: bool = False
) -> list[Outcome]:
    async def cancel_one(sql: Sql, file: File, _: bool) -> str:
        if file.state == State.CANCELLED:
            raise _NothingToDo("it is already cancelled")
        await files.cancel(sql, file, "An operator cancelled the file.", grace, file.correlation_id)
        return f"cancel, and remove the body in {grace.days} days" if file.accession_id else "cancel"

    return [await _act(database, file, "cancel", cancel_one, actor, dry_run) for file in chosen]


async def resume(sql: Sql, file: File) -> File:
    """Put a failed file back into the state that it failed in, or back to the start if its body is damaged."""
    if file.body_sha256 and file.error_code != NodeProblem.ARCHIVE_DAMAGED.code:
        return await files.move(sql, file, State.VERIFIED if file.decrypted_sha256 else State.ARCHIVED)
    return await files.resubmit(sql, file, repairs=int(bool(file.body_sha256)))


async def note(sql: Sql, file: File, action: str, result: str | None, actor: str) -> None:
    await sql.execute(_NOTE, file.id, action, result, actor)


async def _retry(sql: Sql, file: File, is_newest: bool) -> str:
    if file.state == State.FAILED:
        await sql.execute(_REVIVE_DEAD_LETTERS, file.id)
        return _NEXT_STEP[(await resume(sql, file)).state]
    if waiting := {row["routing_key"] for row in await sql.fetch(_SEND_AGAIN, file.id, file.state)}:
        return f"send its message to {' and '.join(sorted(waiting))} again"
    if file.state == State.REJECTED:
        if not is_newest:
            raise _NothingToDo("a newer upload has taken its path")
        return _NEXT_STEP[(await files.resubmit(sql, file, inbox_version=None, repairs=0)).state]
    if file.state not in _NEXT_STEP:
        raise _NothingToDo(f"it is {file.state}")
    await files.prompt(sql, file)
    return _NEXT_STEP[file.state]


async def _act(
    database: Database,
    file: File,
    action: str,
    do: Callable[[Sql, File, bool], Awaitable[str]],
    actor: str,
    dry_run: bool,
) -> Outcome:
    async def write(sql: Sql) -> str:
        at_path = await files.lock_path(sql, file.inbox_path)
        current = next((each for each in at_path if each.id == file.id), None)
        if current is None:
            raise _NothingToDo("it has just been renamed")
        if current.state == State.READY and file.state != State.READY:
            raise _NothingToDo("it has just become ready")
        result = await do(sql, current, current is at_path[0])
        await note(sql, file, action, result, actor)
        await action_log.record(sql, actor, f"{action} file", file.id)
        if dry_run:  # rolled back, so that it tells exactly what a real run would do
            raise _DryRun(f"would {result}")
        return f"will {result}"

    try:
        changed, result = True, await database.transact(write)
    except _DryRun as would:
        changed, result = False, str(would)
    except (_NothingToDo, files.InDataset) as why:
        changed, result = False, f"left alone: {why}"
    return Outcome(**dict(FileView.of(file)), changed=changed, result=result)
