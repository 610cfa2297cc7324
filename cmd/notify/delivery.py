"""Works through each subscriber's own queue, so that one who is down delays neither the files nor the others."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

import aiohttp
import structlog
from prometheus_client import Counter

from notify import channels
from notify.channels import Notification
from notify.subscribers import NotifySettings, SmtpSettings, Subscriber
from sda_common.database.connection import Database, Sql
from sda_common.errors import NOT_THE_UPLOADERS_FAULT, describe
from sda_common.states import State

log = structlog.get_logger()

SENT = Counter("sda_notifications", "Notifications, by how each try ended.", ["subscriber", "outcome"])

_POLL_SECONDS = 1
_MOST_PER_MAIL = 100_000
_LONGEST_GATHERING = 15  # times the pause, for a burst that never ends

_FORGET_OTHERS = "DELETE FROM subscribers WHERE name <> ALL ($1)"
_SUBSCRIBE = """
    INSERT INTO subscribers (name, outcomes, username) VALUES ($1, $2, $3)
    ON CONFLICT (name) DO UPDATE SET outcomes = $2, username = $3, trouble = NULL
"""
_DUE = """
    SELECT event_id, at, event AS outcome, files.id, username AS user, filepath, accession_id, detail AS reason
    FROM notifications JOIN events ON events.id = event_id JOIN files ON files.id = file_id
    WHERE subscriber = $1 ORDER BY due_at, event_id LIMIT $2
"""
_GATHERED = f"""
    SELECT max(created_at) < now() - $2::interval OR min(created_at) < now() - $2::interval * {_LONGEST_GATHERING}
    FROM notifications WHERE subscriber = $1
"""
_DONE = "DELETE FROM notifications WHERE subscriber = $1 AND event_id = ANY ($2)"
# One that fails goes behind all others, even those that are yet to come. `due_at` is only their order.
_PUT_BACK = "UPDATE notifications SET due_at = now() + '1 year' WHERE subscriber = $1 AND event_id = ANY ($2)"
_TROUBLE = "UPDATE subscribers SET trouble = $2 WHERE name = $1 AND trouble IS DISTINCT FROM $2"
_GIVE_UP = "DELETE FROM notifications WHERE subscriber = $1 AND created_at < now() - $2::interval RETURNING true"


async def deliver_to_all(database: Database, settings: NotifySettings, subscribers: Mapping[str, Subscriber]) -> None:
    async def subscribe(sql: Sql) -> None:
        await sql.execute(_FORGET_OTHERS, list(subscribers))
        await sql.executemany(_SUBSCRIBE, [(name, each.outcomes, each.user) for name, each in subscribers.items()])

    await database.transact(subscribe)
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as http, asyncio.TaskGroup() as couriers:
        for name, subscriber in subscribers.items():
            couriers.create_task(_Courier(database, settings, http, name, subscriber).run())
        await asyncio.Event().wait()


@dataclass(frozen=True)
class _Courier:
    database: Database
    settings: NotifySettings
    http: aiohttp.ClientSession
    name: str
    subscriber: Subscriber

    async def run(self) -> None:
        sent, failed, dropped = (SENT.labels(self.name, outcome) for outcome in ("sent", "failed", "dropped"))
        failures = 0
        while True:
            batch = await self._next_batch()
            events = [each.event_id for each in batch]
            try:
                trouble = await self._send(batch)
            except Exception as error:
                log.warning("cannot notify", subscriber=self.name, error=error)
                failed.inc(len(batch))
                await self.database.execute(_TROUBLE, self.name, describe(error))
                await self.database.execute(_PUT_BACK, self.name, events)
                dropped.inc(
                    len(await self.database.fetch(_GIVE_UP, self.name, timedelta(hours=self.settings.give_up_hours)))
                )
                failures = 1 if isinstance(error, channels.Refused) else failures + 1  # it may well take the next one
                await asyncio.sleep(self.settings.retry_seconds * 2 ** min(failures - 1, 6))
            else:
                await self.database.execute(_DONE, self.name, events)
                await self.database.execute(_TROUBLE, self.name, trouble)
                sent.inc(len(batch))
                failures = 0

    async def _next_batch(self) -> list[Notification]:
        by_mail, pause = bool(self.subscriber.email), timedelta(seconds=self.settings.gather_seconds)
        while True:
            gathering = by_mail and not await self.database.fetchval(_GATHERED, self.name, pause)
            if not gathering and (rows := await self.database.fetch(_DUE, self.name, _MOST_PER_MAIL if by_mail else 1)):
                return [self._without_node_errors(Notification(**row)) for row in rows]
            await asyncio.sleep(_POLL_SECONDS)

    def _without_node_errors(self, notification: Notification) -> Notification:
        """A subscriber to one user's files is told what that user would be."""
        if self.subscriber.user and notification.outcome == State.FAILED:
            notification.reason = NOT_THE_UPLOADERS_FAULT
        return notification

    async def _send(self, batch: list[Notification]) -> str | None:
        """An e-mail that has reached some addresses is not sent again, so the others' trouble is only returned."""
        if self.subscriber.email:
            return await asyncio.to_thread(channels.mail, SmtpSettings.load(), self.subscriber, batch)
        await channels.post(self.http, self.subscriber, batch[0])
        return None
