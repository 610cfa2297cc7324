"""Entering a message in the journal, with the task that it calls for. On a standalone node it is an operator's."""

from dataclasses import dataclass
from uuid import UUID, uuid4

from sda_common import pipeline, tasks
from sda_common.central.messages import Accession, Cancel, DatasetOrder, Ingest
from sda_common.database.statements import Changes
from sda_common.pipeline import Kind
from sda_common.tasks import Due, MakesDue

Order = Ingest | Cancel | Accession | DatasetOrder

MAX_MESSAGE_BYTES = 16 * 2**20

_KINDS = {
    "ingest": pipeline.TRIGGER,
    "cancel": pipeline.CANCEL,
    "accession": pipeline.ACCESSION,
    "mapping": pipeline.MAPPING,
    "release": pipeline.DATASET_STATUS,
    "deprecate": pipeline.DATASET_STATUS,
}

# The numbers are drawn first, in the messages' order, so that each task can name its journal entry.
# Counting the entries has them written first, so that a file's timeline shows a message before its task.
ENTER = f"""
    WITH given AS MATERIALIZED (
        SELECT nextval('journal_id_seq') AS id, * FROM unnest(
            $1::bytea[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::uuid[], $8::text[], $9::text[],
            $10::bytea[]
        ) AS given (body, correlation_id, type, inbox_path, dataset_id, sender, task_id, kind, owner, message)
    ), entered AS (
        INSERT INTO journal (id, body, correlation_id, type, inbox_path, dataset_id, sender) OVERRIDING SYSTEM VALUE
        SELECT id, body, correlation_id, type, inbox_path, dataset_id, sender FROM given RETURNING true
    ), added AS (
        INSERT INTO tasks (id, kind, owner, journal_id, inbox_path, subject, body, size, correlation_id)
        SELECT task_id, kind, owner, id, inbox_path, dataset_id, message, least(length(message), {tasks.LARGE}),
            correlation_id
        FROM given WHERE kind IS NOT NULL AND (SELECT count(*) FROM entered) > 0 ORDER BY id
    )
    SELECT array_agg(id ORDER BY id) FROM given
"""
"""It takes an array for each of `JournalEntry.columns`, and gives the entries' numbers."""


@dataclass(frozen=True)
class JournalEntry:
    type: str | None = None
    kind: Kind | None = None
    """Of the task that it calls for."""
    outgoing: bytes | None = None
    """What to pass on, or for an invalid message what to answer. A large one takes less memory encoded."""
    inbox_path: str | None = None
    dataset_id: str | None = None
    owner: str = ""
    """The user or the dataset, whose tasks take turns with those of others."""
    complaint: str | None = None
    kept: bytes | None = None
    """What may be stored of it."""

    @classmethod
    def of(cls, order: Order, inbox_path: str | None) -> "JournalEntry":
        if isinstance(order, DatasetOrder):
            return cls(order.type, _KINDS[order.type], order.encode(), None, order.dataset_id, order.dataset_id)
        return cls(order.type, _KINDS[order.type], order.encode(), inbox_path, None, order.user)

    def columns(self, task_id: UUID, correlation_id: str, sender: str | None = None) -> tuple[object, ...]:
        """`sender` is None for Central EGA."""
        kept = self.outgoing if sender else self.kept
        entry = kept, correlation_id, self.type, self.inbox_path, self.dataset_id, sender
        return *entry, task_id, self.kind and self.kind.name, self.owner, self.outgoing


def enter(order: Order, inbox_path: str | None, sender: str, correlation_id: str | None = None) -> Changes:
    task_id, correlation_id = uuid4(), correlation_id or str(uuid4())
    columns = JournalEntry.of(order, inbox_path).columns(task_id, correlation_id, sender)
    return [MakesDue(ENTER, columns, takes_arrays=True, due=Due(_KINDS[order.type], task_id, None, correlation_id))]
