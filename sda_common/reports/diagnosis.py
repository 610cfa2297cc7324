"""Why a file has not moved, from its row, its tasks, the workers and the broker's queues."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from importlib import resources
from itertools import groupby
from string import Template
from uuid import UUID

from asyncpg import Record
from pydantic import BaseModel, Field

from sda_common import pipeline
from sda_common.database.connection import Database
from sda_common.errors import NodeProblem, SdaError
from sda_common.files import records
from sda_common.files.records import File
from sda_common.preservation import copies, receipts
from sda_common.preservation.copies import Copy
from sda_common.preservation.receipts import Receipt
from sda_common.reports import lookup, status, workers
from sda_common.reports.causes import Cause
from sda_common.reports.lookup import ListedFile, Moment
from sda_common.reports.survey import Survey, with_the_database
from sda_common.reports.workers import Worker
from sda_common.settings import Settings
from sda_common.states import State

_QUERY = Template((resources.files(__package__) / "stuck.sql").read_text())
_TESTS = {
    "is_worked_on": status.IS_WORKED_ON,
    "is_in_the_inbox": records.IS_IN_THE_INBOX,
    "is_superseded": records.IS_SUPERSEDED,
}
_ALL = {"which_tasks": "true", "which_files": "true"}
_ONE = {
    "which_tasks": "(tasks.file_id = $1 OR tasks.file_id IS NULL AND tasks.inbox_path = $2)",
    "which_files": "id = $1",
}
# A file can be stuck on any task that has a queue, except the early look at its header.
_KINDS = [kind for kind in pipeline.KINDS.values() if kind.queue and kind is not pipeline.PRECHECK]
_STEPS = [kind for kind in _KINDS if kind.state or kind is pipeline.ACCESSION]
_CURED_BY_A_RETRY = {
    problem.code: problem
    for problem in (
        NodeProblem.ATTEMPTS_EXHAUSTED,
        NodeProblem.KILLS_WORKER,
        NodeProblem.KEY_MISSING,
        NodeProblem.ARCHIVE_DAMAGED,
    )
}
_WITHOUT_A_FILE = {
    Cause.ACCESSION_CONFLICT: "Settle it with Central EGA's helpdesk. Then run `sda dead-letters discard {message}`.",
    Cause.RETRY_DUE: "Fix the cause, then wait until {due}.",
}


class DiagnosisSettings(Settings):
    stuck_seconds: float = Field(
        300,
        ge=0,
        le=10**9,
        description="How long a file may wait in a backlog, or for Central EGA, before it is stuck.",
    )

    @property
    def patience(self) -> timedelta:
        return timedelta(seconds=self.stuck_seconds)


class StuckFile(BaseModel):
    id: UUID | None
    """None for a path that has no file yet, for a dataset's message, and for a trouble of the whole node."""
    dataset_id: str | None
    user: str
    filepath: str
    state: State | None
    accession_id: str | None
    reason: str | None
    cause: str
    detail: str | None
    remedy: str
    since: datetime


class StuckGroup(BaseModel):
    cause: str
    meaning: str
    count: int
    files: list[StuckFile]


class FileReport(ListedFile):
    cause: str | None = None
    detail: str | None = None
    remedy: str | None = None
    datasets: list[str]
    copies: list[Copy]
    job: status.RunningTask | None
    timeline: list[Moment]
    receipt: Receipt | None = None

    def facts(self) -> dict[str, object]:
        places = " · ".join(f"{copy.storage}: {copy.key}" for copy in self.copies if copy.counts)
        return {"Datasets": ", ".join(self.datasets) or None} | super().facts() | {"Copies": places or None}


async def stuck(
    database: Database,
    broker: Survey,
    patience: timedelta,
    *,
    cause: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[StuckGroup]:
    """The stuck files by cause, oldest first. The limit and offset apply within each cause, whose count is whole."""
    if cause is not None and cause not in (codes := [each.code for each in Cause]):
        raise SdaError(f"The cause must be one of {', '.join(codes)}.")
    seen = await _Circumstances.of(database, broker, patience)
    rows = await seen.look(database, _ALL, only_cause=cause, limit=limit, offset=offset)
    groups = ((list(Cause)[rank - 1], list(members)) for rank, members in groupby(rows, lambda row: row["of_rank"]))
    return [
        StuckGroup(
            cause=each.code,
            meaning=each.sentence,
            count=members[0]["total"],
            files=[seen.explain(row) for row in members if row["cause"]],
        )
        for each, members in groups
    ]


async def report(database: Database, broker: Survey, patience: timedelta, file: File) -> FileReport:
    seen = await _Circumstances.of(database, broker, patience)
    rows = await seen.look(database, _ONE, file.id, file.inbox_path, only_cause=None, limit=None, offset=0)
    found = [seen.explain(row) for row in rows if row["file_id"] == file.id]
    [listed] = await lookup.with_statuses(database, [file])
    return FileReport(
        **dict(listed),
        **(found[0].model_dump(include={"cause", "detail", "remedy"}) if found else {}),
        job=next((task for task in await status.running_tasks(database) if task.id == file.id), None),
        datasets=await database.run(lambda sql: records.datasets_of(sql, file)),
        copies=await copies.recorded(database, file.id),
        timeline=await lookup.timeline(database, file),
        receipt=(await receipts.of(database, [file.id]))[0] if file.erased_at else None,
    )


async def report_for_uploader(database: Database, file: File) -> FileReport:
    """Its states, without the node's workers, messages and troubles."""
    moments = [
        each for each in await lookup.timeline(database, file) if each.kind == "event" and each.what in list(State)
    ]
    [listed] = await lookup.with_statuses(database, [file], for_uploader=True)
    return FileReport(
        **dict(listed),
        datasets=await database.run(lambda sql: records.datasets_of(sql, file)),
        copies=[],
        job=None,
        timeline=[moment.model_copy(update={"detail": None, "actor": "the node"}) for moment in moments],
    )


@dataclass(frozen=True)
class _Circumstances:
    broker: Survey
    workers: list[Worker]
    patience: timedelta

    @classmethod
    async def of(cls, database: Database, broker: Survey, patience: timedelta) -> "_Circumstances":
        return cls(await with_the_database(database, broker), await workers.live(database), patience)

    async def look(self, database: Database, scope: dict[str, str], *keys: object, **page: object) -> list[Record]:
        """Run stuck.sql for a scope, whose own parameters are the `keys`."""
        values = {
            "patience": self.patience,  # how long a wait is normal
            "kinds": [kind.name for kind in _KINDS],
            "steps": [kind.name for kind in _STEPS],  # those that take a file towards ready
            "outbound": pipeline.kinds_in(pipeline.TO_CENTRAL),
            "unconsumed": [kind.name for kind in _KINDS if self._is_unconsumed(kind)],
            "unheard_of": [kind.name for kind in _KINDS if not self._workers_of(kind.daemon)],
            "hindered": [kind.name for kind in _KINDS if self._hindrance(kind.daemon)],
            "orders_wait": self._waiting_in(pipeline.FROM_CENTRAL) > 0,
            "answers_wait": self._waiting_in(pipeline.TO_CENTRAL) > 0,
            "standalone": self.broker.standalone,
            "broker_down": self.broker.broker_error is not None and not self.broker.standalone,
            "cannot_send": self.broker.link.outbound is False,
            "cannot_hear": self.broker.link.inbound is False,
            "causes": [cause.code for cause in Cause],  # the most telling first
        } | page
        places = {name: f"${number}" for number, name in enumerate(values, len(keys) + 1)}
        query = _QUERY.substitute(places | scope | _TESTS)
        return await database.fetch(query, *keys, *values.values())

    def explain(self, row: Record) -> StuckFile:
        cause, kind = Cause[row["cause"].upper()], pipeline.KINDS.get(row["kind"])
        daemon, queue = (kind.daemon, kind.queue) if kind else ("", None)
        if kind and kind.is_outbound and self.broker.standalone:
            daemon = "interceptor"
        details = {
            Cause.BROKER_DOWN: self.broker.broker_error,
            Cause.OUTAGE: self._hindrance(daemon) or row["reason"],
            Cause.BACKLOG: f"waiting in {queue}: {self._waiting_in(queue):,}" if self.broker.queues else None,
        }
        folder, _, rest = (row["inbox_path"] or "").partition("/")
        return StuckFile(
            id=row["file_id"],
            dataset_id=row["dataset_id"],
            user=row["username"] or folder,
            filepath=row["filepath"] or rest,
            state=row["state"],
            accession_id=row["accession_id"],
            reason=row["file_reason"],
            cause=cause.code,
            detail=details.get(cause, row["reason"]),
            remedy=_remedy(cause, row, daemon, queue),
            since=row["since"],
        )

    def _workers_of(self, daemon: str | None) -> list[Worker]:
        return [worker for worker in self.workers if worker.daemon == daemon]

    def _waiting_in(self, name: str | None) -> int:
        return sum(queue.waiting for queue in self.broker.queues if queue.name == name)

    def _is_unconsumed(self, kind: pipeline.Kind) -> bool:
        """A daemon that lacks a storage or a key leaves its queue alone on purpose. Without the broker, it polls."""
        own = self._workers_of(kind.daemon)
        consumers = [queue.consumers for queue in self.broker.queues if queue.name == kind.queue]
        if consumers:
            return not (any(consumers) or any(worker.is_hindered for worker in own))
        return self.broker.broker_error is not None and not own

    def _hindrance(self, daemon: str | None) -> str | None:
        """What a daemon waits for, if none of its workers can work."""
        own = [worker for worker in self._workers_of(daemon) if worker.lacks != ["daemon"]]
        is_hindered = all(set(worker.lacks) - {"broker"} for worker in own)
        return own[0].waiting_for if own and is_hindered else None


def _remedy(cause: Cause, row: Record, daemon: str, queue: str | None) -> str:
    file_id, task_id = row["file_id"], row["task_id"]
    revive = f"sda files retry {file_id}" if row["state"] == State.FAILED else f"sda dead-letters replay {task_id}"
    text = cause.remedy if file_id else _WITHOUT_A_FILE.get(cause, cause.remedy)
    if cause is Cause.DEAD_LETTER and (problem := _CURED_BY_A_RETRY.get(row["error_code"])):
        text = problem.remedy.replace("sda files retry", "{revive}")
    due = row["due_at"] and f"{row['due_at']:%Y-%m-%d %H:%M:%S} UTC"
    return text.format(file=file_id, message=task_id, daemon=daemon, queue=queue, due=due, revive=revive)
