"""Retrying and cancelling files. Each file is changed in a transaction of its own, which records who did it."""

from collections.abc import Awaitable, Callable, Iterable

from sda_common.database import files
from sda_common.database.connection import Database, Sql
from sda_common.database.files import IS_OPEN_ORDER, MESSAGES_OF_FILE, File
from sda_common.errors import NodeProblem, SdaError
from sda_common.operations import action_log, lookup
from sda_common.operations.lookup import FileView, Filter
from sda_common.states import State
from sda_common.storage.layout import InboxLayout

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
# The message that takes their place starts with all its attempts. Nothing replaces an accession or an open order.
_REVIVE_DEAD_LETTERS = f"""
    UPDATE outbox
    SET attempts = 0, due_at = now(), error_code = NULL,
        status = CASE WHEN routing_key = 'accession' OR {IS_OPEN_ORDER} THEN 'unsent' ELSE 'handled' END::message_status
    WHERE status = 'dead' AND error_code NOT LIKE 'accession%' AND {MESSAGES_OF_FILE}
"""
IS_IN_THE_INBOX = """EXISTS (
    SELECT FROM inbox_entries WHERE inbox_path = files.inbox_path AND sha256 IN (encrypted_sha256, announced_sha256)
)"""
IS_SUPERSEDED = f"""NOT {IS_IN_THE_INBOX} AND EXISTS (
    SELECT FROM files AS newer WHERE newer.inbox_path = files.inbox_path AND newer.created_at > files.created_at
)"""
_NEEDS_THE_INBOX = (NodeProblem.ARCHIVE_DAMAGED.code, NodeProblem.UPLOAD_GONE.code)
_NEXT_STEP = {State.SUBMITTED: "archive", State.ARCHIVED: "verify", State.VERIFIED: "ask for its accession ID"}


class Outcome(FileView):
    """The file as it was before the action."""

    changed: bool
    result: str
    refused: bool
    """The action could not be done. A file that is already as it is meant to be is neither changed nor refused."""


class Refused(Exception):
    pass


class _NothingToDo(Exception):
    pass


class _DryRun(Exception):
    pass


async def select(database: Database, wanted: Filter) -> list[File]:
    """The files that a filter picks for an action. Ready files are picked only by naming their state."""
    if wanted == Filter() or "" in dict(wanted).values():
        raise SdaError("Name the files, or give a filter that is not empty.")
    return [file for file in await lookup.list_files(database, wanted) if wanted.state or file.state != State.READY]


async def named(database: Database, layout: InboxLayout, references: Iterable[str]) -> list[File]:
    return [await lookup.find(database, layout, reference, only_one=True) for reference in references]


async def retry(
    database: Database, chosen: Iterable[File], actor: str, *, dry_run: bool = False, by_name: bool = True
) -> list[Outcome]:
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
) -> list[Outcome]:
    """`spare_ready` is for a choice that was made from a list or a page, on which no file need have been ready."""

    async def cancel_one(sql: Sql, file: File) -> str:
        if file.state == State.CANCELLED:
            raise _NothingToDo("it is already cancelled")
        if file.state == State.READY and spare_ready:
            raise Refused("it is ready, and was not chosen as a ready file")
        await files.cancel(sql, file, files.BY_AN_OPERATOR, file.correlation_id)
        return "cancel, and keep the body" if file.is_protected else "cancel"

    return [await _act(database, file, "cancel", cancel_one, actor, dry_run) for file in chosen]


async def resume(sql: Sql, file: File) -> File:
    """Have a failed file go on from what it has been proven to have, or from the inbox if that is no good body."""
    if file.body_sha256 and file.error_code not in _NEEDS_THE_INBOX:
        return await files.move(sql, file, State.VERIFIED if file.decrypted_sha256 else State.ARCHIVED)
    return await _read_again(sql, file, repairs=int(bool(file.body_sha256)))


async def _read_again(sql: Sql, file: File, **columns: object) -> File:
    if await sql.fetchval(f"SELECT {IS_SUPERSEDED} FROM files WHERE id = $1", file.id):
        raise Refused("a newer upload has taken its path")  # which would be rejected for not being this one
    return await files.resubmit(sql, file, **columns)


async def note(sql: Sql, file: File, action: str, result: str | None, actor: str) -> None:
    await sql.execute(_NOTE, file.id, action, result, actor)


async def _retry(sql: Sql, file: File) -> str | None:
    if file.state == State.FAILED:
        await sql.execute(_REVIVE_DEAD_LETTERS, file.id)
        return _NEXT_STEP[(await resume(sql, file)).state]
    if waiting := {row["routing_key"] for row in await sql.fetch(_SEND_AGAIN, file.id, file.state)}:
        return f"send its message to {' and '.join(sorted(waiting))} again"
    if file.state == State.REJECTED:
        return _NEXT_STEP[(await _read_again(sql, file, inbox_version=None, repairs=0)).state]
    if file.state not in _NEXT_STEP:
        return None
    await files.prompt(sql, file)
    return _NEXT_STEP[file.state]


async def _act(
    database: Database,
    file: File,
    action: str,
    do: Callable[[Sql, File], Awaitable[str]],
    actor: str,
    dry_run: bool,
) -> Outcome:
    async def write(sql: Sql) -> str:
        at_path = await files.lock_path(sql, file.inbox_path)
        current = next((each for each in at_path if each.id == file.id), None)
        if current is None:
            raise Refused("it has just been renamed")
        if current.state == State.READY and file.state != State.READY:
            raise (Refused if action == "cancel" else _NothingToDo)("it has just become ready")
        result = await do(sql, current)
        await note(sql, file, action, result, actor)
        await action_log.record(sql, actor, f"{action} file", file.id)
        if dry_run:  # rolled back, so that it tells exactly what a real run would do
            raise _DryRun(f"would {result}")
        return f"will {result}"

    changed = refused = False
    try:
        result = await database.transact(write)
        changed = True
    except _DryRun as would:
        result = str(would)
    except (Refused, files.InDataset, _NothingToDo) as why:
        result, refused = f"left alone: {why}", not isinstance(why, _NothingToDo)
    return Outcome(**dict(FileView.of(file)), changed=changed, result=result, refused=refused)
