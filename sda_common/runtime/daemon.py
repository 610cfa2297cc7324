"""The life of a daemon: settings, connections, work, and an orderly end."""

import asyncio
import os
import resource
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

import asyncpg
import structlog
import uvloop
from pydantic import ValidationError

from sda_common import logs
from sda_common.database import leases, schema
from sda_common.database.claims import Claims
from sda_common.database.connection import Database, DatabaseSettings, Sql
from sda_common.database.keys import PublishedKeys
from sda_common.errors import NodeProblem, Outage, Refusal, SettingError, complaint, describe
from sda_common.messaging import queues
from sda_common.messaging.broker import Broker, BrokerSettings
from sda_common.messaging.envelope import Envelope
from sda_common.messaging.messages import Message
from sda_common.preservation.storages import Storages, compare_stamp
from sda_common.runtime import capacity, health, presence
from sda_common.runtime.consumer import BatchHandler, Consumer, Handler
from sda_common.runtime.health import Dependency
from sda_common.runtime.relay import Relay
from sda_common.runtime.settings import DaemonSettings
from sda_common.settings import refuse_unknown_settings
from sda_common.states import DRAINING, State
from sda_common.storage.base import Storage

log = structlog.get_logger()

M = TypeVar("M", bound=Message)
Need = Storage | PublishedKeys
Work = Callable[[], Coroutine[Any, Any, None]]

_SECONDS_TO_TIDY_UP = 3
_SECONDS_TO_LOOK_UP = 1.5
_THREADS = 1024  # started on demand: every job has one, and no check should wait for a job's


class Daemon:
    """What a daemon's `build` function draws on, and declares its work to."""

    def __init__(self, name: str) -> None:
        refuse_unknown_settings()
        self.settings = DaemonSettings.load()
        logs.configure(self.settings.log_level)
        self.worker = f"{name}@{socket.gethostname()}:{os.getpid()}"
        self.database = Database(DatabaseSettings.load(), name, patient=True)
        self.broker = Broker(BrokerSettings.load(), self.worker)
        self.claims = Claims(self.database, self.worker, self.settings.lease)
        self.relay = Relay(self.database, self.broker, name)
        self.storages = Storages(self.database, os.environ)
        self._key_ids: list[str] = []
        self._name = name
        self._dependencies: dict[object, Dependency] = {
            self.database: Dependency("database", partial(self.database.run_once, schema.require_current)),
            self.broker: Dependency("broker", self.broker.check),
        }
        self._consumers: list[Consumer] = []
        self._work: list[Work] = []
        if name in queues.SENDS:
            self._work += [self.relay.publish_when_woken, self.relay.sweep]
        self._stopping = asyncio.Event()
        self._closing = AsyncExitStack()
        self._closing.push_async_callback(self.database.close)
        self._closing.callback(self.storages.close)

    def storage(self, name: str, *, writing: bool = False) -> Storage:
        storage = self.storages.add(name)

        async def check() -> None:
            await self._ask_database(lambda sql: self.storages.look_up(sql, name))
            await self.storages.check(name, writing=writing)
            found = await self.storages.read_stamp(name)
            await self._ask_database(lambda sql: compare_stamp(sql, name, found))

        self._dependencies[storage] = Dependency(name, check)
        return storage

    def storage_if_set(self, name: str, *, writing: bool = False) -> Storage | None:
        return self.storage(name, writing=writing) if self.storages.is_set(name) else None

    def keys(self, held: Collection[str], *, publishing: bool = False) -> PublishedKeys:
        """Be ready only while the private keys with the IDs `held` include every key of the node."""
        keys = PublishedKeys(self.database, held, publishing=publishing)

        async def check() -> None:
            await self._ask_database(keys.look_up)
            keys.check()

        self._key_ids += held
        self._dependencies[keys] = Dependency("keys", check)
        return keys

    async def _ask_database(self, work: Callable[[Sql], Awaitable[object]]) -> None:
        """For the check of another dependency. While the database is away, that goes by what it last learnt."""
        health = self._dependencies[self.database]
        await health.checked.wait()
        if not health.trouble:
            with suppress(Outage, TimeoutError, asyncpg.PostgresError):
                await asyncio.wait_for(self.database.run_once(work), _SECONDS_TO_LOOK_UP)

    def handle(
        self,
        kind: type[M],
        handler: Callable[[M, Envelope], Awaitable[None]],
        *,
        stage: State | None = None,
        needs: Sequence[Need] = (),
        slots: int | None = None,
    ) -> None:
        """Handle a kind of message. Files wait for it in the state `stage`, and it waits while `needs` are away."""

        async def parse_and_handle(envelope: Envelope) -> None:
            try:
                message = kind.model_validate_json(envelope.body)
            except ValidationError as error:
                raise Refusal(NodeProblem.INVALID_MESSAGE, complaint(error)) from None
            await handler(message, envelope)

        self.consume(kind.routing_key, parse_and_handle, stage=stage, needs=needs, slots=slots)

    def consume(
        self,
        queue: str,
        handler: Handler,
        *,
        stage: State | None = None,
        needs: Sequence[Need] = (),
        in_order: BatchHandler | None = None,
        slots: int | None = None,
    ) -> None:
        job_mib = sum(need.buffer_mib for need in needs if isinstance(need, Storage))
        slots = (
            slots
            or self.settings.concurrency
            or capacity.jobs_at_once(capacity.usable_cores(), self.settings.memory_mib, job_mib)
        )
        consumer = Consumer(
            queue,
            handler,
            settings=self.settings,
            database=self.database,
            broker=self.broker,
            relay=self.relay,
            stage=stage,
            database_health=self._dependencies[self.database],
            needs=[self._dependencies[need] for need in needs],
            slots=1 if in_order else slots,
            in_order=in_order,
        )
        self._consumers.append(consumer)
        self._work.append(consumer.run)

    def keep_running(self, work: Work) -> None:
        """Run endless work on every replica."""
        self._work.append(work)

    def lead(self, work: Work) -> None:
        """Run endless work on one replica at a time."""
        self._work.append(partial(leases.lead, self.database, self._name, self.settings.lease, work))

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        async with self._closing, health.serving(self.settings, self.troubles) as port:
            checks = [each.watch for each in self._dependencies.values()]
            watching = _start(self.broker.stay_connected, *checks)
            working = _start(partial(self._report, port), *map(self._with_database, self._work))
            stop = _start(self._stopping.wait)
            try:
                ended, _ = await asyncio.wait([*watching, *working, *stop], return_when=asyncio.FIRST_COMPLETED)
                ended.pop().result()
                await self._drain(working)
            finally:
                await _cancel([*working, *watching, *stop])

    async def _report(self, port: int) -> None:
        """Not before the first checks, so that a daemon with a bad setting says one thing only."""
        for dependency in self._dependencies.values():
            await dependency.checked.wait()
        log.info("started", worker=self.worker, port=port)
        await self._dependencies[self.database].wait_until_up()
        await presence.report(self.database, self.worker, self._name, self._key_ids, self.troubles)

    def _with_database(self, work: Work) -> Work:
        async def when_it_is_up() -> None:
            for storage in self.storages.names:  # or its first use would find it away
                await self._dependencies[self.storages[storage]].checked.wait()
            await self._dependencies[self.database].wait_until_up()
            await work()

        return when_it_is_up

    async def _drain(self, working: list[asyncio.Task[Any]]) -> None:
        log.info("draining", seconds=self.settings.drain_seconds)
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(c.drain() for c in self._consumers)), self.settings.drain_seconds)
        await _cancel(working)
        if self._name in queues.SENDS:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.relay.flush(), _SECONDS_TO_TIDY_UP)
        log.info("stopped")

    def troubles(self) -> dict[str, str]:
        if self._stopping.is_set():
            return {"daemon": DRAINING}
        return {each.name: each.trouble for each in self._dependencies.values() if each.trouble}


def _start(*work: Callable[[], Coroutine[Any, Any, Any]]) -> list[asyncio.Task[Any]]:
    return [asyncio.create_task(each()) for each in work]


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks, timeout=_SECONDS_TO_TIDY_UP)


def run(name: str, build: Callable[[Daemon], None]) -> NoReturn:
    """The whole of a daemon's main function."""

    async def live() -> None:
        daemon = Daemon(name)
        build(daemon)
        await daemon.run()

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold keys and plaintext
    # A container's user need not be in /etc/passwd, where asyncssh would look for these.
    os.environ.setdefault("LOGNAME", name)
    os.environ.setdefault("HOME", "/nonexistent")
    loop = uvloop.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    try:
        loop.run_until_complete(live())
        status = 0
    except SettingError as error:
        print(f"sda-{name}: {describe(error)}", file=sys.stderr)
        status = 2
    except Exception:
        log.exception("crashed")
        status = 1
    sys.stderr.flush()
    os._exit(status)  # an ordinary exit would wait for threads that hang on a dead mount
