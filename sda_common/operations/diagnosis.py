"""Why a file has not moved, from its row, its messages, the workers and the broker's queues."""

from datetime import datetime, timedelta
from importlib import resources
from itertools import groupby
from uuid import UUID

from asyncpg import Record
from pydantic import BaseModel, Field

from sda_common.database import files
from sda_common.database.connection import Database
from sda_common.database.files import File
from sda_common.errors import SdaError
from sda_common.messaging import queues
from sda_common.operations import lookup, status
from sda_common.operations.causes import Cause
from sda_common.operations.lookup import FileView, Moment
from sda_common.operations.survey import Survey
from sda_common.settings import Settings
from sda_common.states import State

_TEMPLATE = (resources.files(__package__) / "stuck.sql").read_text()
_OF_ALL = _TEMPLATE.format(messages="true", files="true")
_OF_ONE = _TEMPLATE.format(
    messages="(outbox.file_id = $12 OR journal_id = ANY (ARRAY(SELECT id FROM journal WHERE inbox_path = $13)))",
    files="id = $12",
)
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
    """None if Central EGA has named a path for which ingest has made no file yet, or for a dataset's message."""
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
    job: status.Job | None
    timeline: list[Moment]

    def facts(self) -> dict[str, object]:
        return {"Datasets": ", ".join(self.datasets) or None} | super().facts()


async def stuck(
    database: Database,
    broker: Survey,
    patience: timedelta,
    *,
    cause: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[StuckGroup]:
    """The stuck files by cause, oldest first. The limit and offset apply within each cause."""
    if cause is not None and cause not in (codes := [each.code for each in Cause]):
        raise SdaError(f"The cause must be one of {', '.join(codes)}.")
    outages = await _outages(database)
    rows = await database.fetch(_OF_ALL, *_circumstances(broker, outages, patience), cause, limit, offset)
    groups = ((code, list(members)) for code, members in groupby(rows, lambda row: row["cause"]))
    return [
        StuckGroup(
            cause=code,
            meaning=Cause[code.upper()].sentence,
            count=members[0]["total"],
            files=[_explain(row, broker, outages) for row in members],
        )
        for code, members in groups
    ]


async def report(database: Database, broker: Survey, patience: timedelta, file: File) -> FileReport:
    outages = await _outages(database)
    circumstances = _circumstances(broker, outages, patience)
    rows = await database.fetch(_OF_ONE, *circumstances, None, None, 0, file.id, file.inbox_path)
    found = [_explain(row, broker, outages) for row in rows if row["file_id"] == file.id]
    return FileReport(
        **dict(FileView.of(file)),
        **(found[0].model_dump(include={"cause", "detail", "remedy"}) if found else {}),
        job=next((job for job in await status.jobs(database) if job.id == file.id), None) if file.claim_token else None,
        datasets=await database.run(lambda sql: files.datasets_of(sql, file)),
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
        job=None,
        timeline=[moment.model_copy(update={"detail": None, "actor": "the node"}) for moment in moments],
    )


async def _outages(database: Database) -> dict[str, str]:
    """What each daemon waits for, if none of its workers is ready."""
    workers = await status.workers(database)
    ready = {worker.daemon for worker in workers if not worker.waiting_for}
    return {worker.daemon: worker.waiting_for or "" for worker in workers if worker.daemon not in ready}


def _circumstances(broker: Survey, outages: dict[str, str], patience: timedelta) -> list[object]:
    return [
        patience,
        [queue.name for queue in broker.queues if queue.daemon and not queue.consumers],
        [queue.name for queue in broker.queues if queue.waiting],
        [queue.name for queue in broker.queues if queue.daemon in outages],
        broker.broker_error is not None,
        broker.link.outbound is False,
        broker.link.inbound is False,
        [cause.code for cause in Cause],
    ]


def _explain(row: Record, broker: Survey, outages: dict[str, str]) -> StuckFile:
    cause, file_id = Cause[row["cause"].upper()], row["file_id"]
    daemon = row["sender"] if cause is Cause.OUTBOX_UNSENT else queues.CONSUMER_OF.get(row["queue"], "")
    waiting = next((queue.waiting for queue in broker.queues if queue.name == row["queue"]), 0)
    details = {
        Cause.BROKER_DOWN: broker.broker_error,
        Cause.OUTAGE: outages.get(daemon) or row["reason"],
        Cause.BACKLOG: f"messages waiting in {row['queue']}: {waiting:,}",
    }
    folder, _, rest = (row["inbox_path"] or "").partition("/")
    retry, replay = f"sda files retry {file_id}", f"sda dead-letters replay {row['message_id']}"
    return StuckFile(
        id=file_id,
        dataset_id=row["dataset_id"],
        user=row["username"] or folder,
        filepath=row["filepath"] or rest,
        state=row["state"],
        accession_id=row["accession_id"],
        reason=row["file_reason"],
        cause=cause.code,
        detail=details.get(cause, row["reason"]),
        remedy=(cause.remedy if file_id else _WITHOUT_A_FILE.get(cause, cause.remedy)).format(
            file=file_id,
            message=row["message_id"],
            daemon=daemon,
            queue=row["queue"],
            due=row["due_at"] and f"{row['due_at']:%Y-%m-%d %H:%M:%S} UTC",
            revive=retry if row["state"] == State.FAILED else replay,
        ),
        since=row["since"],
    )
