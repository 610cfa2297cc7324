"""Looking at dead letters: the tasks that the node has given up."""

from datetime import datetime
from uuid import UUID

from asyncpg import Record
from pydantic import BaseModel

from sda_common import pipeline, tasks
from sda_common.database.connection import Database
from sda_common.errors import NodeProblem, SdaError
from sda_common.reports.lookup import NotFound

_SHOWN_BYTES = 65536
_REMEDIES = {problem.code: problem.remedy for problem in NodeProblem}

_SELECT = f"""
    SELECT id, ended_at AS died_at, kind, error_code, reason, attempts, correlation_id, file_id,
        substr({tasks.BODY}, 1, {_SHOWN_BYTES}) AS body
    FROM tasks WHERE status = 'dead'
"""
_LIST = f"{_SELECT} AND ($1::text[] IS NULL OR kind = ANY($1)) ORDER BY ended_at DESC LIMIT $2 OFFSET $3"
_ONE = f"{_SELECT} AND id = $1"


class DeadLetter(BaseModel):
    id: UUID
    died_at: datetime
    kind: str
    queue: str
    error_code: str
    reason: str
    remedy: str
    attempts: int
    correlation_id: str | None
    file_id: UUID | None
    body: str | None
    """The first 64 KiB of its known fields. None if it has none."""

    @classmethod
    def of(cls, row: Record) -> "DeadLetter":
        body = None if row["body"] is None else row["body"].decode(errors="backslashreplace")
        remedy = _REMEDIES.get(row["error_code"], "A newer release knows it.")
        if not ((kind := pipeline.KINDS.get(row["kind"])) and kind.state):  # then no file has failed with it
            remedy = remedy.replace("sda files retry", f"sda dead-letters replay {row['id']}")
        return cls(**dict(row, body=body), queue=pipeline.queue_of(row["kind"]), remedy=remedy)


async def list_letters(database: Database, queue: str | None, limit: int | None, offset: int) -> list[DeadLetter]:
    if queue is not None and not pipeline.kinds_in(queue):
        raise SdaError(f"The queue must be one of {', '.join(pipeline.CONSUMER_OF)}.")
    rows = await database.fetch(_LIST, queue and pipeline.kinds_in(queue), limit, offset)
    return [DeadLetter.of(row) for row in rows]


async def get(database: Database, letter_id: UUID) -> DeadLetter:
    for row in await database.fetch(_ONE, letter_id):
        return DeadLetter.of(row)
    raise NotFound(f"There is no dead letter {letter_id}.")
