"""The table `tasks`, which is the one record of pending work: adding to it, and making a task due."""

from dataclasses import dataclass
from typing import Protocol
from uuid import UUID, uuid4

from sda_common.central.messages import Message
from sda_common.database.statements import Changes, Statement
from sda_common.pipeline import ACCESSION, CANCEL, HOLD, KINDS, TO_CENTRAL, TRIGGER, Kind, kinds_in

LARGE = 16 * 2**20
"""A task that reads more bytes than this takes one of its daemon's few slots. The column `is_large` says the same."""

BODY = """coalesce(tasks.body, CASE WHEN tasks.journal_id IS NULL AND tasks.file_id IS NOT NULL
    THEN convert_to(json_build_object('file_id', tasks.file_id)::text, 'UTF8') END)"""
"""What operators are shown as a task's message."""

REOPEN = "status = 'open', starts = 0, attempts = 0, ended_at = NULL, error_code = NULL"
"""The assignments that give a task which has ended a fresh start."""

NAMES_A_PATH = f"kind IN {tuple(kind.name for kind in (TRIGGER, CANCEL, ACCESSION))}"
"""Central EGA's messages about an upload. Such a task has a file only once it has ended."""
IS_FOR_CENTRAL = f"kind IN {tuple(kinds_in(TO_CENTRAL))}"

_ADD = """
    INSERT INTO tasks (id, kind, owner, file_id, inbox_path, subject, lock, size, body, correlation_id)
    SELECT * FROM unnest(
        $1::uuid[], $2::text[], $3::text[], $4::uuid[], $5::text[], $6::text[], $7::text[], $8::bigint[], $9::bytea[],
        $10::text[]
    ) ON CONFLICT DO NOTHING
"""
_WAKE = """
    UPDATE tasks SET due_at = clock_timestamp()
    WHERE status = 'open' AND kind = '{}' AND inbox_path = ANY($1) AND due_at IS NOT NULL
"""


class AboutFile(Protocol):
    @property
    def id(self) -> UUID: ...
    @property
    def username(self) -> str: ...
    @property
    def size(self) -> int | None: ...
    @property
    def correlation_id(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Due:
    """Says that a task is due. After the commit, this is published to the queue of its kind."""

    kind: Kind
    task_id: UUID | None = None
    file_id: UUID | None = None
    correlation_id: str | None = None
    is_large: bool = False


@dataclass(slots=True, kw_only=True)
class MakesDue(Statement):
    due: Due


def add(kind: Kind, file: AboutFile, *, correlation_id: str | None = None, subject: str | None = None) -> Changes:
    """A task for a file. If it needs the file to itself and the same one is open already, that one is enough.

    A `subject` names the operator's check that asks for it. Such a task is always added, and takes its turn as that
    check's rather than its user's.
    """
    lock, size = (str(file.id), file.size or 0) if kind.locks_file else (None, 0)
    due = Due(kind, uuid4(), file.id, correlation_id or file.correlation_id, size > LARGE)
    return _insert(due, subject or file.username, subject=subject, lock=lock, size=size)


def send(
    message: Message,
    user: str,
    correlation_id: str,
    file_id: UUID | None,
    inbox_path: str | None = None,
    old_path: str | None = None,
) -> Changes:
    """A task that publishes a message to Central EGA. The messages about one path keep their order."""
    due = Due(KINDS[message.routing_key], uuid4(), file_id, correlation_id)
    return _insert(due, user, inbox_path=inbox_path, subject=old_path, body=message.encode())


def _insert(
    due: Due,
    owner: str,
    *,
    inbox_path: str | None = None,
    subject: str | None = None,
    lock: str | None = None,
    size: int = 0,
    body: bytes | None = None,
) -> Changes:
    row = (due.task_id, due.kind.name, owner, due.file_id, inbox_path, subject, lock, size, body, due.correlation_id)
    return [MakesDue(_ADD, row, takes_arrays=True, due=due)]


def wake(kind: Kind, inbox_path: str) -> Changes:
    """Make the path's postponed tasks of this kind due now. One that is running is not postponed again.

    This is for messages and jobs' entries. A task from `add` names a file, and no path.
    """
    return [MakesDue(_WAKE.format(kind.name), (inbox_path,), takes_arrays=True, due=Due(kind))]


def add_for_files(kind: Kind, condition: str, **columns: str) -> str:
    """SQL that adds a task for each file that meets the condition. `columns` has SQL for further columns."""
    values = {"kind": f"'{kind.name}'", "owner": "username", "file_id": "id", "correlation_id": "correlation_id"}
    values |= {"lock": "id::text", "size": "coalesce(size, 0)"} | columns
    return f"INSERT INTO tasks ({', '.join(values)}) SELECT {', '.join(values.values())} FROM files WHERE {condition}"


END_IF_A_HOLD = f"""
    status = CASE kind WHEN '{HOLD.name}' THEN 'done' ELSE status END,
    ended_at = CASE kind WHEN '{HOLD.name}' THEN now() END
"""
"""The assignments for a task that loses its lease. Nobody claims a hold, so that ends."""


def revoke_leases(condition: str) -> str:
    """SQL that stops the running tasks which meet the condition from committing. They then start afresh."""
    return f"""
        UPDATE tasks SET lease = NULL, starts = starts - 1,
            {END_IF_A_HOLD}
        WHERE lease IS NOT NULL AND lock IS NOT NULL AND {condition}
    """


def due_after(changes: Changes) -> list[Due]:
    return [statement.due for statement in changes if isinstance(statement, MakesDue)]
