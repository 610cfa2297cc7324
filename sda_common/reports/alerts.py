"""The one judgement of what is unwell. The overview, `sda status`, `sda doctor` and the alert rules all show it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel

from sda_common.database.connection import Database
from sda_common.reports import broker_data, diagnosis, sources, status, storages
from sda_common.reports.causes import Cause
from sda_common.reports.diagnosis import StuckGroup
from sda_common.reports.sources import SourceView
from sda_common.reports.status import Status
from sda_common.reports.storages import StorageView
from sda_common.reports.survey import Survey
from sda_common.reports.units import duration
from sda_common.states import BEING_INGESTED, State
from sda_common.storage.names import WITH_COPIES, prefix_of

_DAY = 86400
_LONGEST_LAG_SECONDS = 300
_OLDEST_CHECK_SECONDS = 180 * _DAY
_OLDEST_CATALOG_SECONDS = 3 * _DAY
# The chart's rule fires at three failed runs. An invalid source never runs, and has to fire it too.
_RUNS_THAT_AN_INVALID_SOURCE_COUNTS_FOR = 1000

APPLY = "Run `sda broker apply`."
BROKER_FIXES = {
    "misconfigured": "Correct the setting that it names.",
    "definition_missing": APPLY,
    "away": "Start RabbitMQ, or correct SDA_BROKER_URL.",
}


class Name(StrEnum):
    """Each has a rule of that name in the chart's alerts.yaml."""

    DATABASE_OLDER = "SdaDatabaseOlder"
    BROKER_LOST_DATA = "SdaBrokerLostData"
    DEPENDENCY_DOWN = "SdaDependencyDown"
    DAEMON_GONE = "SdaDaemonGone"
    QUEUE_UNCONSUMED = "SdaQueueUnconsumed"
    LINK_DOWN = "SdaLinkDown"
    NO_ROOM = "SdaNoRoom"
    FILE_UNREADABLE = "SdaFileUnreadable"
    COPY_DAMAGED = "SdaCopyDamaged"
    FIXITY_OVERDUE = "SdaFixityOverdue"
    CATALOG_OVERDUE = "SdaCatalogOverdue"
    FILES_STUCK = "SdaFilesStuck"
    INBOX_UNREADABLE = "SdaInboxUnreadable"
    BACKLOG = "SdaBacklog"
    OUTBOX_LAGGING = "SdaOutboxLagging"
    DEAD_LETTERS = "SdaDeadLetters"
    NOTIFICATIONS_FAILING = "SdaNotificationsFailing"
    SOURCE_FAILING = "SdaSourceFailing"


class Alert(BaseModel):
    name: Name
    level: Literal["fault", "warning"]
    """A fault keeps the node from doing some of its work, or from keeping a file safe."""
    detail: str
    fix: str
    subject: str = ""
    """The daemon, storage, queue, cause or the like. Never a user or a path, since it becomes a metric's label."""
    value: float = 1
    """How many, or how much."""


class JudgedStatus(Status):
    alerts: list[Alert]
    """Faults first. The node is well if there are none."""


@dataclass(frozen=True)
class Judgement:
    """With all that it rests on."""

    status: JudgedStatus
    storages: list[StorageView]
    sources: list[SourceView]
    stuck: list[StuckGroup]


async def judge(database: Database, broker: Survey, patience: timedelta, *, stuck_limit: int = 1) -> Judgement:
    node, stored, partners, stuck = await asyncio.gather(
        status.status(database, broker),
        storages.list_storages(database),
        sources.list_sources(database),
        diagnosis.stuck(database, broker, patience, limit=stuck_limit),
    )
    alerts = [
        *_of_servers(node),
        *_of_dependencies(node, stored),
        *_of_daemons(node),
        *_of_room(stored),
        *_of_copies(node),
        *_of_files(node, stuck),
        *_of_others(node, partners),
    ]
    alerts.sort(key=lambda alert: alert.level != "fault")
    return Judgement(JudgedStatus(**dict(node), alerts=alerts), stored, partners, stuck)


def _fault(name: Name, detail: str, fix: str, subject: str = "", value: float = 1) -> Alert:
    return Alert(name=name, level="fault", detail=detail, fix=fix, subject=subject, value=value)


def _warning(name: Name, detail: str, fix: str, subject: str = "", value: float = 1) -> Alert:
    return Alert(name=name, level="warning", detail=detail, fix=fix, subject=subject, value=value)


def _of_servers(node: Status) -> Iterator[Alert]:
    if node.archive.database_is_older:
        yield _fault(Name.DATABASE_OLDER, Cause.DATABASE_OLDER.sentence, Cause.DATABASE_OLDER.remedy)
    if node.broker_error and node.broker_error_code:
        yield _fault(Name.DEPENDENCY_DOWN, node.broker_error, BROKER_FIXES[node.broker_error_code], "broker")
    if since := node.broker_lost_since:
        detail = "The broker has lost its data, and with it may be messages from Central EGA."
        yield _fault(Name.BROKER_LOST_DATA, detail, broker_data.advice(since), value=since.timestamp())
    fix = f"Check Central EGA's address, login and certificates; RabbitMQ's log has the reason. {APPLY}"
    if node.link.outbound is False:
        yield _fault(Name.LINK_DOWN, "The shovel is not taking messages from to_cega.", fix, "outbound")
    if node.link.inbound is False:
        yield _fault(Name.LINK_DOWN, "The federation link into from_cega is not running.", fix, "inbound")


def _of_dependencies(node: Status, stored: list[StorageView]) -> Iterator[Alert]:
    """Also those that a daemon goes on without, such as one storage of several."""
    troubles = defaultdict[str, dict[str, str]](dict)
    for worker in node.workers:
        for name, trouble in worker.troubles.items():
            troubles[name][f"sda-{worker.daemon}"] = trouble
    if node.broker_error:
        troubles.pop("broker", None)
    for name, by_daemon in troubles.items():
        detail = f"{', '.join(by_daemon)} cannot use the {name}: {next(iter(by_daemon.values()))}"
        fix = f"Bring the {name} back, or correct their {prefix_of(name)}* settings."
        fix = "Do as the detail says, and restart them." if name == "keys" else fix
        yield _fault(Name.DEPENDENCY_DOWN, detail, fix, name)
    for storage in stored:
        if storage.health == "away" and storage.name not in troubles:
            detail, fix = f"The {storage.name} is away for {storage.trouble}", f"Correct {prefix_of(storage.name)}*."
            yield _fault(Name.DEPENDENCY_DOWN, detail, fix, storage.name)


def _of_daemons(node: Status) -> Iterator[Alert]:
    for each in node.absent:
        if each.is_missed:
            detail = f"No sda-{each.daemon} reports to the database, so {each.consequence}."
            fix = f"Start sda-{each.daemon}. If it is running, its log says what it lacks."
            yield (_warning if each.optional else _fault)(Name.DAEMON_GONE, detail, fix, each.daemon)
    seemingly_well = {worker.daemon for worker in node.workers if not worker.is_hindered}
    for queue in node.queues:
        if queue.daemon in seemingly_well and not queue.consumers:
            fix = f"See that sda-{queue.daemon} is running, and read its log."
            yield _fault(Name.QUEUE_UNCONSUMED, f"Nobody consumes the queue {queue.name}.", fix, queue.name)


def _of_room(stored: list[StorageView]) -> Iterator[Alert]:
    fix = "Add a storage, raise a maximum, or stop a move with `sda storage reopen`. See `sda storage list`."
    for role in WITH_COPIES:
        of_the_role = [each for each in stored if each.role == role]
        if role == "backup" and of_the_role and all(each.read_only for each in of_the_role):
            detail = "Every backup is read-only, so new files get no second copy."
            yield _warning(Name.NO_ROOM, detail, "Add a backup that the node can write to.", role)
        elif of_the_role and not any(each.takes_new_copies for each in of_the_role):
            yield _fault(Name.NO_ROOM, f"No {role} takes new copies, so new files wait.", fix, role)


def _of_copies(node: Status) -> Iterator[Alert]:
    archive, fix = node.archive, "`sda fixity damaged` lists them. See 'A copy is damaged' in the runbook."
    if archive.unreadable:
        detail = f"Archived files that have no good copy, or do not decrypt: {archive.unreadable:,}."
        yield _fault(Name.FILE_UNREADABLE, detail, fix, value=archive.unreadable)
    if others := archive.damaged - archive.unreadable:
        yield _warning(Name.COPY_DAMAGED, f"Files with a bad copy beside a good one: {others:,}.", fix, value=others)

    fix = "Read the log of sda-janitor. See 'Checks or catalogs are overdue' in the runbook."
    if archive.unchecked:
        yield _warning(Name.FIXITY_OVERDUE, f"Fixity checks that could not be finished: {archive.unchecked:,}.", fix)
    elif (age := _age_of(archive.oldest_check)) > _OLDEST_CHECK_SECONDS:
        yield _warning(Name.FIXITY_OVERDUE, f"A file has not been read for {duration(age)}.", fix)
    oldest_ready = next(each.oldest_seconds or 0 for each in node.states if each.state == State.READY)
    without_a_catalog = _age_of(archive.last_catalog) if archive.last_catalog else oldest_ready
    if oldest_ready and without_a_catalog > _OLDEST_CATALOG_SECONDS:
        yield _warning(Name.CATALOG_OVERDUE, "No recent catalog holds the headers, so mapped uploads stay.", fix)


def _of_files(node: Status, stuck: list[StuckGroup]) -> Iterator[Alert]:
    for group in stuck:
        if group.cause not in (Cause.BACKLOG.code, Cause.DATABASE_OLDER.code):
            name = Name.INBOX_UNREADABLE if group.cause == Cause.INBOX_UNREADABLE.code else Name.FILES_STUCK
            detail, fix = f"Stuck files: {group.count:,}. {group.meaning}", f"Run `sda stuck --cause {group.cause}`."
            yield _warning(name, detail, fix, group.cause, group.count)
    for each in node.states:
        if each.state in BEING_INGESTED and (each.oldest_seconds or 0) > _DAY:
            detail = f"A file has been {each.state} for {duration(each.oldest_seconds)}."
            yield _warning(Name.BACKLOG, detail, "See 'Files move slowly' in the runbook.", each.state)
    if (lag := node.outbox_lag_seconds) > _LONGEST_LAG_SECONDS and not node.standalone:
        detail = f"A message to Central EGA has waited {duration(lag)} to be published."
        yield _warning(Name.OUTBOX_LAGGING, detail, "See 'Messages are not published' in the runbook.", value=lag)
    if count := node.dead_letters:
        yield _warning(Name.DEAD_LETTERS, f"Dead letters: {count:,}.", "Run `sda dead-letters list`.", value=count)


def _of_others(node: Status, partners: list[SourceView]) -> Iterator[Alert]:
    for each in node.unnotified:
        detail = f"{each.subscriber} cannot be notified: {each.trouble} ({each.waiting:,} waiting)"
        fix = "Bring its receiver back, or correct it in SDA_NOTIFY_SUBSCRIBERS_FILE."
        yield _fault(Name.NOTIFICATIONS_FAILING, detail, fix, each.subscriber, max(each.waiting, 1))
    for source in partners:
        if source.condition in ("invalid", "failing"):
            runs = source.failed_runs if source.is_valid else _RUNS_THAT_AN_INVALID_SOURCE_COUNTS_FOR
            detail, fix = f"The source {source.name} is {source.condition}.", f"Run `sda sources show {source.name}`."
            yield _warning(Name.SOURCE_FAILING, detail, fix, source.name, runs)


def _age_of(time: datetime | None) -> float:
    return (datetime.now(UTC) - time).total_seconds() if time else 0
