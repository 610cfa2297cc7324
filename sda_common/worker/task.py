"""What a handler is given, and what it gives back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeAlias, TypeVar
from uuid import UUID

from asyncpg import Record
from prometheus_client import Counter
from pydantic import ValidationError

from sda_common.central.messages import Message
from sda_common.database.connection import Sql
from sda_common.database.statements import Changes, change
from sda_common.errors import BadMessage, LeaseLost, NodeProblem, Postponed, complaint
from sda_common.files.records import File
from sda_common.pipeline import KINDS, Kind
from sda_common.storage.base import Chunks
from sda_common.tasks import LARGE

BYTES = Counter("sda_read_bytes", "Bytes of files that have been read, by the state that they were in.", ["state"])

M = TypeVar("M", bound=Message)

COLUMNS = """
    id, kind, lease, created_at, owner, file_id, coalesce(inbox_path, ''), subject, journal_id, body,
    coalesce(correlation_id, ''), size, starts, attempts, reason
"""


@dataclass(frozen=True)
class Outcome:
    """How a task has ended. A handler that raises has the outcome of that error, with no changes."""

    changes: Changes = field(default_factory=list)
    error: Exception | None = None
    """outcomes.py says what each kind of error does to the task and its file."""
    file_id: UUID | None = None
    """The file that a message from Central EGA has turned out to mean."""
    remark: str | None = None
    """For whoever waits for the task to be done."""


@dataclass(frozen=True)
class LockedPath:
    """The task's inbox path, in the transaction that is about to commit its outcome."""

    sql: Sql
    """For reading only: other tasks share the transaction."""
    files: list[File]
    """Newest first."""
    _read: dict[str, Any]

    async def read_once(self, query: str) -> Any:
        """A value that is the same for all tasks in the transaction."""
        if query not in self._read:
            self._read[query] = await self.sql.fetchval(query)
        return self._read[query]


Decision: TypeAlias = Callable[[LockedPath], Awaitable[Outcome]]
"""An outcome that depends on rows which others may change. It is worked out once those are locked."""

Handler: TypeAlias = Callable[["Task"], Awaitable[Outcome | Decision]]


@dataclass(eq=False)
class Task:
    """A row of `tasks` whose lease this process holds."""

    id: UUID
    kind: Kind
    lease: UUID
    created_at: datetime
    owner: str
    file_id: UUID | None
    inbox_path: str
    """Empty if the task names none."""
    subject: str | None
    journal_id: int | None
    body: bytes | None
    correlation_id: str
    size: int
    starts: float
    attempts: int
    reason: str | None
    """Why it was not done the last time, if it has been tried before."""
    _save: Callable[["Task", Changes], Awaitable[None]]
    loaded_file: File | None = None
    progress: int = 0
    if_lost: Changes = field(default_factory=list)
    """Changes to make even if the lease has been lost, for what this worker may have left behind."""

    @classmethod
    def of(cls, row: Record, save: Callable[["Task", Changes], Awaitable[None]]) -> "Task":
        task_id, kind, *others = row
        return cls(task_id, KINDS[kind], *others, save)  # type: ignore[call-arg]

    @property
    def file(self) -> File:
        """As it was when the task was claimed. If its state changes, the task is stopped and commits nothing."""
        if self.loaded_file is None:
            raise ValueError(f"a task of the kind {self.kind.name} names no file")
        return self.loaded_file

    @property
    def is_large(self) -> bool:
        return self.size > LARGE

    @property
    def path(self) -> str | None:
        """The inbox path that is locked while the task's changes are committed."""
        if self.loaded_file:
            return self.loaded_file.inbox_path
        return self.inbox_path if self.inbox_path and not self.kind.is_outbound else None

    def message(self, kind: type[M]) -> M:
        """The message from Central EGA that the task is for."""
        try:
            return kind.model_validate_json(self.body or b"")
        except ValidationError as error:
            raise BadMessage(NodeProblem.INVALID_MESSAGE, complaint(error)) from None

    def count(self, size: int) -> None:
        """Add so many bytes to the task's progress."""
        self.progress += size
        BYTES.labels(self.file.state).inc(size)

    def track(self, chunks: Chunks) -> Chunks:
        """Count the chunks as the task's progress, from zero."""
        self.progress = 0
        for chunk in chunks:
            self.count(len(chunk))
            yield chunk

    def as_a_large_one(self, size: int) -> Outcome:
        """For a task that has turned out to be long. It starts again when one of the slots for those is free."""
        resize = change("UPDATE tasks SET size = $2 WHERE id = $1", self.id, max(size, LARGE + 1))
        return Outcome(resize, Postponed("it takes its turn among the large ones", 0, at_least_seconds=0))

    async def require_lease(self, sql: Sql) -> None:
        """For a handler that writes in a transaction of its own."""
        if await sql.fetchval("SELECT lease FROM tasks WHERE id = $1", self.id) != self.lease:
            raise LeaseLost

    async def save(self, changes: Changes) -> None:
        """Commit changes now, and go on. Raises LeaseLost if the task is no longer this worker's."""
        await self._save(self, changes)
