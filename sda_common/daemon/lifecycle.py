"""The life of a daemon: settings, connections, work, and an orderly end."""

import asyncio
import gc
import os
import resource
import signal
import sys
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, NoReturn

import asyncpg
import structlog
import uvloop

from sda_common import logs, pipeline
from sda_common.broker.connection import Broker, BrokerSettings
from sda_common.daemon import health
from sda_common.database import schema
from sda_common.database.connection import Database, DatabaseSettings, Sql
from sda_common.database.keys import PublishedKeys
from sda_common.errors import Outage, SettingError, describe
from sda_common.pipeline import Kind
from sda_common.preservation.storages import Storages, compare_stamp
from sda_common.settings import S, refuse_unknown_settings
from sda_common.standalone import StandaloneSettings
from sda_common.states import DRAINING
from sda_common.storage.base import Storage
from sda_common.storage.names import names_in, prefix_of, role_of
from sda_common.storage.settings import ArchiveSettings
from sda_common.worker import capacity, queues
from sda_common.worker.dependencies import Dependency, OptionalDependency
from sda_common.worker.pool import BATCH, Pool, worker_name
from sda_common.worker.settings import DaemonSettings
from sda_common.worker.task import Handler

log = structlog.get_logger()

Need = Storage | PublishedKeys | Broker
Work = Callable[[], Coroutine[Any, Any, None]]

_SECONDS_TO_TIDY_UP = 3
_SECONDS_TO_LOOK_UP = 1.5
_THREADS = 1024  # started on demand: every large task has one, and no check should wait for a task's


class Daemon:
    """What a daemon's `build` function draws on, and declares its work to."""

    def __init__(self, name: str, environment: Mapping[str, str]) -> None:
        refuse_unknown_settings(environment)
        self.environment = environment
        self.settings = self.load(DaemonSettings)
        self.mode = self.load(StandaloneSettings)
        self.database = Database(self.load(DatabaseSettings), name, patient=True)
        self.broker = Broker(self.load(BrokerSettings), worker_name(name))
        self.storages = Storages(self.database, environment)
        self.pool = Pool(name, self.settings, self.database.for_tasks, self.broker)
        self._name = name
        self._key_ids: list[str] = []
        self._dependencies: dict[object, Dependency] = {
            self.database: Dependency("database", partial(self.database.run_once, self._check_database)),
            self.broker: Dependency("broker", self.broker.check),
        }
        self._work: list[Work] = []
        self._drains: list[Callable[[], Awaitable[object]]] = []
        self._stopping = asyncio.Event()
        self._closing = AsyncExitStack()
        self._closing.push_async_callback(self.database.close)
        self._closing.callback(self.storages.close)
        for kind in pipeline.KINDS.values():
            if kind.is_outbound and name in kind.daemons and not self.mode.standalone:
                self.handle(kind, partial(queues.publish_body, self.broker), needs=[self.broker])

    @property
    def dependencies(self) -> Collection[Dependency]:
        return self._dependencies.values()

    def load(self, group: type[S]) -> S:
        return group.load(environment=self.environment)

    def storage(self, name: str, *, writing: bool = False) -> Storage:
        storage = self.storages.add(name)

        async def check() -> None:
            await self._ask_database(lambda sql: self.storages.look_up(sql, name))
            await (self.storages.check_for_writing if writing else self.storages.check)(name)
            found = await self.storages.read_stamp(name)
            await self._ask_database(lambda sql: compare_stamp(sql, name, found))

        self._dependencies[storage] = dependency = Dependency(name, check)
        dependency.listeners.append(lambda: self.storages.troubles.update({name: dependency.trouble}))
        return storage

    def storages_of(self, role: str, *, writing: bool = False) -> list[Storage]:
        """All the archives or all the backups, of which any one will do. For `writing`, not the read-only ones."""
        names = names_in(self.environment, role)
        if role == "archive" and not names:
            names = ["archive"]  # so that the error names SDA_ARCHIVE_LOCATION
        usable = [
            name
            for name in names
            if not (writing and ArchiveSettings.load(prefix_of(name), self.environment).read_only)
        ]
        if role == "archive" and not usable:
            raise SettingError(f"{prefix_of(names[0])}READ_ONLY", "leaves no archive for new bodies")
        found = [self.storage(name, writing=writing) for name in usable]
        dependencies = [self._dependencies[storage] for storage in found]
        for dependency in dependencies:
            dependency.alternatives = [each for each in dependencies if each is not dependency]
            dependency.may_start_away = usable != [role]
        return found

    def keys(self, held: Collection[str], *, publishing: bool = False) -> PublishedKeys:
        """Be ready only while the private keys with the IDs `held` include every key of the node."""
        keys = PublishedKeys(self.database, held, publishing=publishing)

        async def check() -> None:
            await self._ask_database(keys.look_up)
            keys.check()

        self._key_ids += held
        self._dependencies[keys] = Dependency("keys", check)
        return keys

    def watch(self, name: str, probe: Callable[[], Awaitable[object]], seconds: float) -> None:
        """Tell operators whether another service answers. The daemon is ready without it."""
        self._dependencies[probe] = OptionalDependency(name, probe, seconds)

    async def _check_database(self, sql: Sql) -> None:
        await schema.require_current(sql)
        await self.mode.require_same_mode(sql)

    async def _ask_database(self, work: Callable[[Sql], Awaitable[object]]) -> None:
        """For the check of another dependency. While the database is away, that goes by what it last learnt."""
        health = self._dependencies[self.database]
        await health.checked.wait()
        if not health.trouble:
            with suppress(Outage, TimeoutError, asyncpg.PostgresError):
                async with asyncio.timeout(_SECONDS_TO_LOOK_UP):
                    await self.database.run_once(work)

    def handle(
        self, kind: Kind, handler: Handler, *, needs: Sequence[Need] = (), small: int = BATCH, large: int = 0
    ) -> None:
        """Work on so many `small` and `large` tasks of a kind at once, while its `needs` are there."""
        if kind.locks_file and not large:
            buffers = {role_of(self._dependencies[need].name): need.buffer_mib for need in _largest_last(needs)}
            task_mib = sum(buffers.values())  # a task uses one storage of each role
            fitting = capacity.large_tasks_at_once(capacity.usable_cores(), self.settings.memory_mib, task_mib)
            large = self.settings.concurrency or fitting
        self.pool.add(kind, handler, [self._dependencies[need] for need in needs], small=small, large=large)

    def keep_running(self, work: Work, drain: Callable[[], Awaitable[object]] | None = None) -> None:
        """Run endless work on every replica. Before it is cancelled at the end, `drain` is waited for."""
        self._work.append(work)
        self._drains += [drain] if drain else []

    def lead(self, work: Work) -> None:
        """Run endless work on one replica at a time."""
        self._work.append(partial(self.pool.lead, self._name, work))

    def stop(self) -> None:
        self._stopping.set()
        self.pool.leases.hurry()

    async def run(self) -> None:
        """Work until `stop` is called."""
        work = [*self._work, *self._work_on_tasks()]
        for dependency in self.dependencies:
            dependency.listeners.append(self.pool.leases.hurry)
        async with self._closing, health.serving(self.settings, self.hindrances) as port:
            watching = _start(self.broker.stay_connected, *(each.watch for each in self.dependencies))
            beating = _start(partial(self._beat, port))
            working = _start(*map(self._with_database, work))
            stop = _start(self._stopping.wait)
            try:
                ended, _ = await asyncio.wait(watching + beating + working + stop, return_when=asyncio.FIRST_COMPLETED)
                ended.pop().result()
                await self._drain()
            finally:
                await _cancel(working)
                await _cancel(beating)
                # If the broker's connection is still being opened, closing it fails calls that nobody waits for.
                asyncio.get_running_loop().set_exception_handler(lambda *_: None)
                await _cancel(watching + stop)
        log.info("stopped")

    def _work_on_tasks(self) -> list[Work]:
        workers = self.pool.workers
        work: list[Work] = [self.pool.poll, *(worker.run for worker in workers)]
        for queue in pipeline.CONSUMER_OF:
            if served := [each for each in workers if each.kind.queue == queue and not each.kind.is_outbound]:
                work.append(queues.Listener(self.broker, self.database.for_tasks, queue, served).run)
        return work

    async def _beat(self, port: int) -> None:
        """Not before the first checks, so that a daemon with a bad setting says one thing only."""
        for dependency in self.dependencies:
            await dependency.checked.wait()
        log.info("started", worker=self.pool.leases.worker, port=port)
        await self._dependencies[self.database].wait_until_up()
        kinds = {worker.kind.name for worker in self.pool.workers}
        await self.pool.leases.beat(kinds, self._key_ids, self.hindrances, self._troubles)

    def _with_database(self, work: Work) -> Work:
        async def when_it_is_up() -> None:
            for dependency in self.dependencies:  # the heartbeat waits for the same
                await dependency.checked.wait()
            await self._dependencies[self.database].wait_until_up()
            await work()

        return when_it_is_up

    async def _drain(self) -> None:
        log.info("draining", seconds=self.settings.drain_seconds)
        with suppress(TimeoutError):
            async with asyncio.timeout(self.settings.drain_seconds):
                for drain in (*self._drains, self.pool.drain):
                    await drain()

    def hindrances(self) -> dict[str, str]:
        """What keeps the daemon from being ready. One storage of several does not."""
        if self._stopping.is_set():
            return {"daemon": DRAINING}
        return {each.name: each.trouble for each in self.dependencies if each.trouble and each.stops_work}

    def _troubles(self) -> dict[str, str]:
        return {each.name: each.trouble for each in self.dependencies if each.trouble}


def _largest_last(needs: Sequence[Need]) -> list[Storage]:
    return sorted((need for need in needs if isinstance(need, Storage)), key=lambda storage: storage.buffer_mib)


def _start(*work: Callable[[], Coroutine[Any, Any, Any]]) -> list[asyncio.Task[Any]]:
    return [asyncio.create_task(each()) for each in work]


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks, timeout=_SECONDS_TO_TIDY_UP)


def run(name: str, build: Callable[[Daemon], None]) -> NoReturn:
    """The whole of a daemon's main function."""

    async def live() -> None:
        daemon = Daemon(name, os.environ)
        logs.configure(daemon.settings.log_level)
        build(daemon)
        # Left to itself, the collector would go through every imported module again and again on a busy node.
        gc.freeze()
        gc.set_threshold(20_000)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, daemon.stop)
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
