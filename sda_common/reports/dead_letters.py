"""Looking at dead letters: the tasks that the node has given up."""

from collections.abc import Sequence
from datetime import datetime
from uuid import UUID

from asyncpg import Record
from pydantic import BaseModel

from sda_common import pipeline, tasks
from sda_common.database.connection import Database
from sda_common.errors import NodeProblem, SdaError
from sda_common.reports.lookup import NotFound

_SHOWN_BYTES = 65536
_SETTLED_BY = {"replay dead letter": "replayed", "discard dead letter": "discarded"}
_REMEDIES = {problem.code: problem.remedy for problem in NodeProblem}

# A task that has left the list no longer has its error, which is then taken from the note of that.
_SELECT = """
    SELECT id, kind, attempts, correlation_id, file_id, {body} AS body, created_at, added_by, status, ended_at,
        tasks.reason AS last_reason,
        CASE status WHEN 'dead' THEN ended_at ELSE last.died_at END AS died_at,
        CASE status WHEN 'dead' THEN tasks.error_code ELSE last.error_code END AS error_code,
        CASE status WHEN 'dead' THEN tasks.reason ELSE last.reason END AS reason
    FROM tasks LEFT JOIN LATERAL (
        SELECT * FROM settled_letters WHERE task_id = id ORDER BY settled_at DESC LIMIT 1
    ) AS last ON true
"""
_IN_SHORT = _SELECT.format(body=f"substr({tasks.BODY}, 1, {_SHOWN_BYTES})")
_PAGE = "AND ($1::text[] IS NULL OR kind = ANY($1)) ORDER BY {} DESC LIMIT $2 OFFSET $3"
_DEAD = f"{_IN_SHORT} WHERE status = 'dead' {_PAGE.format('ended_at')}"
_SETTLED = (
    f"{_IN_SHORT} WHERE status <> 'dead' AND id IN (SELECT task_id FROM settled_letters) {_PAGE.format('settled_at')}"
)
_ONE = f"{_SELECT.format(body=tasks.BODY)} WHERE id = $1 AND (status = 'dead' OR task_id IS NOT NULL)"
_SETTLINGS = "SELECT * FROM settled_letters WHERE task_id = $1 ORDER BY settled_at"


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
    """Its known fields, of which a list has the first 64 KiB. None if it has none."""
    is_settled: bool
    """Whether it has left the list, as by a replay or a discard."""

    @classmethod
    def of(cls, row: Record) -> "DeadLetter":
        body = None if row["body"] is None else row["body"].decode(errors="backslashreplace")
        remedy = _REMEDIES.get(row["error_code"], "A newer release knows it.")
        if not ((kind := pipeline.KINDS.get(row["kind"])) and kind.state):  # then no file has failed with it
            remedy = remedy.replace("sda files retry", f"sda dead-letters replay {row['id']}")
        return cls(
            **dict(row, body=body),
            queue=pipeline.queue_of(row["kind"]),
            remedy=remedy,
            is_settled=row["status"] != "dead",
        )


class Step(BaseModel):
    at: datetime
    actor: str
    what: str
    detail: str | None = None


class LetterReport(DeadLetter):
    story: list[Step]


async def list_letters(
    database: Database, queue: str | None, limit: int | None, offset: int, *, settled: bool = False
) -> list[DeadLetter]:
    if queue is not None and not pipeline.kinds_in(queue):
        raise SdaError(f"The queue must be one of {', '.join(pipeline.CONSUMER_OF)}.")
    rows = await database.fetch(_SETTLED if settled else _DEAD, queue and pipeline.kinds_in(queue), limit, offset)
    return [DeadLetter.of(row) for row in rows]


async def get(database: Database, letter_id: UUID) -> LetterReport:
    """Also one that has been settled, for as long as its task is kept."""
    for row in await database.fetch(_ONE, letter_id):
        story = _story_of(row, await database.fetch(_SETTLINGS, letter_id))
        return LetterReport(**dict(DeadLetter.of(row)), story=story)
    raise NotFound(f"There is no dead letter {letter_id}.")


def _story_of(task: Record, settlings: Sequence[Record]) -> list[Step]:
    daemon = kind.daemon if (kind := pipeline.KINDS.get(task["kind"])) else "the node"
    story = [
        Step(at=task["created_at"], actor=task["added_by"], what="added", detail=f"a task of the kind {task['kind']}")
    ]
    for each in settlings:
        story.append(Step(at=each["died_at"], actor=daemon, what="given up", detail=each["reason"]))
        usual = "replayed" if each["is_replayed"] else "closed"
        what = _SETTLED_BY.get(each["action"], usual)
        detail = None if each["action"] in _SETTLED_BY else f"with: {each['action'] or 'a cancel of its file'}"
        story.append(Step(at=each["settled_at"], actor=each["actor"], what=what, detail=detail))
    if task["status"] == "dead":
        story.append(Step(at=task["ended_at"], actor=daemon, what="given up", detail=task["last_reason"]))
    elif task["status"] == "done" and settlings[-1]["is_replayed"]:
        story.append(Step(at=task["ended_at"], actor=daemon, what="done"))
    return story
