"""Writing Central EGA's messages to the journal, each with the task that it calls for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from uuid import UUID, uuid4

from sda_common import pipeline
from sda_common.database.connection import Database, Sql
from sda_common.errors import BadMessage, Fault, NodeProblem, describe
from sda_common.orders import ENTER, JournalEntry
from sda_common.tasks import Due

_PARK = f"""
    INSERT INTO tasks (kind, owner, status, ended_at, journal_id, body, correlation_id, error_code, reason)
    VALUES ('{pipeline.PARKED.name}', '', 'dead', now(), $1, $2, $3, $4, $5)
"""


@dataclass(frozen=True)
class Received:
    entry: JournalEntry
    correlation_id: str
    fault: Fault | None = None
    """Why the node has given up on a message that may well be valid."""

    @property
    def why_parked(self) -> Fault | None:
        complaint = self.entry.complaint
        return self.fault or (BadMessage(NodeProblem.INVALID_MESSAGE, complaint) if complaint else None)


@dataclass(frozen=True)
class Router:
    database: Database
    tell_due: Callable[[list[Due]], None]

    async def route(self, batch: Sequence[Received]) -> None:
        """Journal messages in one commit. One that cannot be used becomes a dead letter."""

        async def write(sql: Sql) -> list[UUID]:
            task_ids = [uuid4() for _ in batch]  # anew each time, since a commit whose answer was lost may have worked
            rows = [
                each.entry.columns(task_id, each.correlation_id) for each, task_id in zip(batch, task_ids, strict=True)
            ]
            for number, each in zip(await sql.fetchval(ENTER, *zip(*rows, strict=True)), batch, strict=True):
                if why := each.why_parked:
                    await sql.execute(
                        _PARK, number, each.entry.kept, each.correlation_id, why.problem.code, describe(why)
                    )
            return task_ids

        is_one_statement = not any(each.why_parked for each in batch)
        task_ids = await (self.database.run if is_one_statement else self.database.transact)(write)
        self.tell_due(
            [
                Due(each.entry.kind, task_id, correlation_id=each.correlation_id)
                for each, task_id in zip(batch, task_ids, strict=True)
                if each.entry.kind
            ]
        )
