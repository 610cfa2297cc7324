"""Writing Central EGA's messages to the journal, each with the task that it calls for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from uuid import UUID, uuid4

from interceptor.validation import Reading
from sda_common import pipeline, tasks
from sda_common.database.connection import Database, Sql
from sda_common.errors import BadMessage, Fault, NodeProblem, describe
from sda_common.tasks import Due

# The numbers are drawn first, in the messages' order, so that each task can name its journal entry.
# Counting the entries has them written first, so that a file's timeline shows a message before its task.
_JOURNAL = f"""
    WITH given AS MATERIALIZED (
        SELECT nextval('journal_id_seq') AS id, * FROM unnest(
            $1::bytea[], $2::text[], $3::text[], $4::text[], $5::text[], $6::uuid[], $7::text[], $8::text[], $9::bytea[]
        ) AS given (body, correlation_id, type, inbox_path, dataset_id, task_id, kind, owner, message)
    ), entered AS (
        INSERT INTO journal (id, body, correlation_id, type, inbox_path, dataset_id) OVERRIDING SYSTEM VALUE
        SELECT id, body, correlation_id, type, inbox_path, dataset_id FROM given RETURNING true
    ), added AS (
        INSERT INTO tasks (id, kind, owner, journal_id, inbox_path, subject, body, size, correlation_id)
        SELECT task_id, kind, owner, id, inbox_path, dataset_id, message, least(length(message), {tasks.LARGE}),
            correlation_id
        FROM given WHERE kind IS NOT NULL AND (SELECT count(*) FROM entered) > 0 ORDER BY id
    )
    SELECT array_agg(id ORDER BY id) FROM given
"""
_PARK = f"""
    INSERT INTO tasks (kind, owner, status, ended_at, journal_id, body, correlation_id, error_code, reason)
    VALUES ('{pipeline.PARKED.name}', '', 'dead', now(), $1, $2, $3, $4, $5)
"""


@dataclass(frozen=True)
class Received:
    reading: Reading
    correlation_id: str
    fault: Fault | None = None
    """Why the node has given up on a message that may well be valid."""

    @property
    def why_parked(self) -> Fault | None:
        complaint = self.reading.complaint
        return self.fault or (BadMessage(NodeProblem.INVALID_MESSAGE, complaint) if complaint else None)


@dataclass(frozen=True)
class Router:
    database: Database
    tell_due: Callable[[list[Due]], None]

    async def route(self, batch: Sequence[Received]) -> None:
        """Journal messages in one commit. One that cannot be used becomes a dead letter."""

        async def write(sql: Sql) -> list[UUID]:
            task_ids = [uuid4() for _ in batch]  # anew each time, since a commit whose answer was lost may have worked
            entries = await sql.fetchval(_JOURNAL, *zip(*map(_columns, batch, task_ids), strict=True))
            for entry, each in zip(entries, batch, strict=True):
                if why := each.why_parked:
                    await sql.execute(
                        _PARK, entry, each.reading.kept, each.correlation_id, why.problem.code, describe(why)
                    )
            return task_ids

        is_one_statement = not any(each.why_parked for each in batch)
        task_ids = await (self.database.run if is_one_statement else self.database.transact)(write)
        self.tell_due(
            [
                Due(each.reading.kind, task_id, correlation_id=each.correlation_id)
                for each, task_id in zip(batch, task_ids, strict=True)
                if each.reading.kind
            ]
        )


def _columns(received: Received, task_id: UUID) -> tuple[object, ...]:
    reading = received.reading
    entry = reading.kept, received.correlation_id, reading.type, reading.inbox_path, reading.dataset_id
    return *entry, task_id, reading.kind and reading.kind.name, reading.owner, reading.outgoing
