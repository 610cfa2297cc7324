"""Metrics of the node as a whole. Only the janitor that leads exports them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from prometheus_client import Gauge

from sda_common.broker.connection import Broker
from sda_common.database.connection import Database
from sda_common.reports import alerts, sources, storages
from sda_common.reports.causes import Cause
from sda_common.reports.health import Health
from sda_common.reports.survey import survey

ALERTS = Gauge("sda_alert", "What `sda status` says is unwell, or else 0.", ["name", "level", "subject"])
FILES = Gauge("sda_files", "Files in each state.", ["state"])
OLDEST = Gauge("sda_oldest_file_age_seconds", "The longest that a file has been in each state.", ["state"])
STUCK = Gauge("sda_stuck_files", "Stuck files, by cause.", ["cause"])
WAITING = Gauge("sda_queue_messages", "Due tasks, or for the link its messages, waiting in each queue.", ["queue"])
CONSUMERS = Gauge("sda_queue_consumers", "Consumers of each queue that a daemon should consume.", ["queue"])
WORKERS = Gauge("sda_workers", "Live workers of each daemon that has any.", ["daemon"])
SOURCES = Gauge("sda_source_failed_runs", "Scheduled runs in a row that have failed. Infinite if invalid.", ["source"])
LINK = Gauge("sda_link_up", "Whether the link to Central EGA works, where that is known.", ["direction"])
ARCHIVE = Gauge(
    "sda_archive_files",
    "Accessioned files that are damaged, unreadable, unchecked, unproven or without a backup.",
    ["condition"],
)
STORAGE = Gauge(
    "sda_storage_bytes", "The bytes of the copies in each storage, and its room if that is known.", ["storage", "of"]
)
AGE = Gauge("sda_archive_age_seconds", "The age of the oldest fixity check, and of the newest catalog.", ["of"])
# These have a label only so that they can be absent, rather than 0, on a janitor that stands by.
LAG = Gauge("sda_outbox_lag_seconds", "How overdue the oldest unsent message is.", ["scope"])
DEAD = Gauge("sda_dead_letters", "Dead letters.", ["scope"])
LOST = Gauge(
    "sda_broker_lost_since_seconds",
    "The Unix time from which Central EGA's messages may be lost with the broker's data, or else 0.",
    ["scope"],
)


@contextmanager
def exporting() -> Iterator[None]:
    try:
        yield
    finally:
        _clear()


async def measure(database: Database, broker: Broker, patience: timedelta) -> int:
    judgement = await alerts.judge(database, await survey(broker), patience)
    node, stuck = judgement.status, {group.cause: group.count for group in judgement.stuck}

    _clear()
    _measure_alerts(node.alerts)
    _measure_sources(judgement.sources)
    _measure_storages(judgement.storages)
    for each in node.states:
        FILES.labels(each.state).set(each.files)
        OLDEST.labels(each.state).set(each.oldest_seconds or 0)
    for cause in Cause:
        STUCK.labels(cause.code).set(stuck.get(cause.code, 0))
    for queue in node.queues:
        WAITING.labels(queue.name).set(queue.waiting)
        if queue.daemon:
            CONSUMERS.labels(queue.name).set(queue.consumers)
    for worker in node.workers:
        WORKERS.labels(worker.daemon).inc()
    for direction, is_up in node.link:
        if is_up is not None:
            LINK.labels(direction).set(is_up)
    _measure_archive(node.archive)
    LAG.labels("node").set(node.outbox_lag_seconds)
    DEAD.labels("node").set(node.dead_letters)
    LOST.labels("node").set(node.broker_lost_since.timestamp() if node.broker_lost_since else 0)
    return 0


def _measure_alerts(raised: list[alerts.Alert]) -> None:
    for alert in raised:
        ALERTS.labels(alert.name, alert.level, alert.subject).set(alert.value)
    for name in set(alerts.Name) - {alert.name for alert in raised}:
        ALERTS.labels(name, "", "").set(0)


def _measure_sources(partners: list[sources.SourceView]) -> None:
    for source in partners:
        SOURCES.labels(source.name).set(source.failed_runs * source.enabled if source.is_valid else math.inf)


def _measure_storages(stored: list[storages.StorageView]) -> None:
    for storage in stored:
        for name, size in {"copies": storage.bytes, "room": storage.room}.items():
            if size is not None:
                STORAGE.labels(storage.name, name).set(size)


def _measure_archive(health: Health) -> None:
    for condition in ("damaged", "unreadable", "unchecked", "unproven", "without_backup"):
        ARCHIVE.labels(condition).set(getattr(health, condition))
    for name, since in {"check": health.oldest_check, "catalog": health.last_catalog}.items():
        if since:
            AGE.labels(name).set((datetime.now(UTC) - since).total_seconds())


def _clear() -> None:
    for gauge in (
        ALERTS,
        FILES,
        OLDEST,
        STUCK,
        WAITING,
        CONSUMERS,
        WORKERS,
        SOURCES,
        LINK,
        ARCHIVE,
        STORAGE,
        AGE,
        LAG,
        DEAD,
        LOST,
    ):
        gauge.clear()
