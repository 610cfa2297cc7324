"""Why a file has not moved, from its row, its messages, the workers and the broker's queues."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from importlib import resources
from itertools import groupby
from string import Template
from uuid import UUID

from asyncpg import Record
from pydantic import BaseModel, Field

from sda_common.database import files
from sda_common.database.connection import Database
from sda_common.database.files import File
from sda_common.errors import NodeProblem, SdaError
from sda_common.messaging import queues
from sda_common.operations import actions, lookup, status, workers
from sda_common.operations.causes import Cause
from sda_common.operations.lookup import FileView, Moment
from sda_common.operations.survey import Survey
from sda_common.operations.workers import Worker
from sda_common.preservation import copies
from sda_common.preservation.copies import Copy
from sda_common.settings import Settings
from sda_common.states import State

_QUERY = Template((resources.files(__package__) / "stuck.sql").read_text())
_TESTS = {
    "is_worked_on": status.IS_WORKED_ON,
    "is_in_the_inbox": actions.IS_IN_THE_INBOX,
    "is_superseded": actions.IS_SUPERSEDED,
}
_ALL = {"which_messages": "true", "which_files": "true"}
_ONE = {
    "which_messages": "(outbox.file_id = $1 OR journal_id = ANY (ARRAY(SELECT id FROM journal WHERE inbox_path = $2)))",
    "which_files": "id = $1",
}
_OF_THE_ERROR = {
    problem.code: problem.remedy.replace("`sda files retry`", "`{revive}`")
    for problem in NodeProblem
    if "`sda files retry`" in problem.remedy
}
_WITHOUT_A_FILE = {
    Cause.ACCESSION_CONFLICT: "Settle it with Central EGA's helpdesk. Then run `sda dead-letters discard {message}`.",
    Cause.RETRY_DUE: "Fix the cause, then wait until {due}.",
    Cause.MESSAGE_LOST: "Start sda-janitor, which sends it again.",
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


class FileReport(FileView):
    cause: str | None = None
    detail: str | None = None
    remedy: str | None = None
    datasets: list[str]
    copies: list[Copy]
    job: status.Job | None
    timeline: list[Moment]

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
    seen = _Circumstances(broker, await workers.live(database), patience)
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
    seen = _Circumstances(broker, await workers.live(database), patience)
    rows = await seen.look(database, _ONE, file.id, file.inbox_path, only_cause=None, limit=None, offset=0)
    found = [seen.explain(row) for row in rows if row["file_id"] == file.id]
    return FileReport(
        **dict(FileView.of(file)),
        **(found[0].model_dump(include={"cause", "detail", "remedy"}) if found else {}),
        job=next((job for job in await status.jobs(database) if job.id == file.id), None) if file.claim_id else None,
        datasets=await database.run(lambda sql: files.datasets_of(sql, file)),
        copies=await copies.recorded(database, file.id),
        timeline=await lookup.timeline(database, file),
    )


async def report_for_uploader(database: Database, file: File) -> FileReport:
    """Its states, without the node's workers, messages and troubles."""
    moments = [
        each for each in await lookup.timeline(database, file) if each.kind == "event" and each.what in list(State)
    ]
    return FileReport(
        **dict(FileView.of(file).for_uploader()),
        datasets=await database.run(lambda sql: files.datasets_of(sql, file)),
        copies=[],
        job=None,
        timeline=[moment.model_copy(update={"detail": None, "actor": "the node"}) for moment in moments],
    )


@dataclass(frozen=True)
class _Circumstances:
    broker: Survey
    workers: list[Worker]
    patience: timedelta

    async def look(self, database: Database, scope: dict[str, str], *keys: object, **page: object) -> list[Record]:
        """Run stuck.sql for a scope, whose own parameters are the `keys`."""
        served = [queue for queue in self.broker.queues if queue.daemon]
        values = {
            "patience": self.patience,  # how long a wait is normal
            # A daemon that lacks a storage or a key leaves its queue alone on purpose.
            "unconsumed": [queue.name for queue in served if not (queue.consumers or self._hindrance(queue.daemon))],
            "unheard_of": [queue.name for queue in served if not self._workers_of(queue.daemon)],
            "hindered": [queue.name for queue in served if self._hindrance(queue.daemon)],
            "backed_up": [queue.name for queue in self.broker.queues if queue.waiting],
            "broker_down": self.broker.broker_error is not None,
            "cannot_send": self.broker.link.outbound is False,
            "cannot_hear": self.broker.link.inbound is False,
            "causes": [cause.code for cause in Cause],  # the most telling first
        } | page
        places = {name: f"${number}" for number, name in enumerate(values, len(keys) + 1)}
        query = _QUERY.substitute(places | scope | _TESTS)
        return await database.fetch(query, *keys, *values.values())

    def explain(self, row: Record) -> StuckFile:
        cause = Cause[row["cause"].upper()]
        daemon = row["sender"] if cause is Cause.OUTBOX_UNSENT else queues.CONSUMER_OF.get(row["queue"], "")
        waiting = next((queue.waiting for queue in self.broker.queues if queue.name == row["queue"]), 0)
        details = {
            Cause.BROKER_DOWN: self.broker.broker_error,
            Cause.OUTAGE: self._hindrance(daemon) or row["reason"],
            Cause.BACKLOG: f"messages waiting in {row['queue']}: {waiting:,}",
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
            remedy=_remedy(cause, row, daemon),
            since=row["since"],
        )

    def _workers_of(self, daemon: str | None) -> list[Worker]:
        return [worker for worker in self.workers if worker.daemon == daemon]

    def _hindrance(self, daemon: str | None) -> str | None:
        """What a daemon waits for, if none of its workers is ready."""
        own = self._workers_of(daemon)
        troubles = (worker.waiting_for for worker in own if worker.is_hindered)
        return next(troubles, None) if all(worker.waiting_for for worker in own) else None


def _remedy(cause: Cause, row: Record, daemon: str) -> str:
    file_id, message_id = row["file_id"], row["message_id"]
    retry, replay = f"sda files retry {file_id}", f"sda dead-letters replay {message_id}"
    text = cause.remedy if file_id else _WITHOUT_A_FILE.get(cause, cause.remedy)
    if cause is Cause.DEAD_LETTER:
        text = _OF_THE_ERROR.get(row["error_code"], text)
    return text.format(
        file=file_id,
        message=message_id,
        daemon=daemon,
        queue=row["queue"],
        due=row["due_at"] and f"{row['due_at']:%Y-%m-%d %H:%M:%S} UTC",
        revive=retry if row["state"] == State.FAILED else replay,
    )
