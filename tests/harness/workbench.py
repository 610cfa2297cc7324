"""The daemons' handlers and workers in the test's own process, on a database that is cloned from a template.

Nothing runs until the test says so, and no broker is needed: workers claim their tasks from the database, and what the
node has to say to Central EGA stays there as open tasks.
"""

import importlib
import json
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from functools import cached_property, partial
from uuid import uuid4

from crypt4gh.keys import c4gh

from inbox.announcer import Announcer
from interceptor.router import Received, Router
from interceptor.validation import read
from janitor.__main__ import chores_of
from janitor.rounds import JanitorSettings
from sda.local import installer
from sda.local.home import Home
from sda.local.postgres import Postgres
from sda.local.supervisor import Supervisor
from sda.provisioning import storage
from sda.provisioning.logins import DOWNLOAD
from sda_common import logs, pipeline
from sda_common.crypt4gh.keys import read_public_key
from sda_common.daemon.lifecycle import Daemon
from sda_common.database import statements
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.errors import Outage
from sda_common.files.digests import UploadHasher
from sda_common.files.records import File
from sda_common.preservation.storages import Storages
from sda_common.states import State
from sda_common.storage.layout import InboxLayout
from sda_common.storage.names import prefix_of
from tests.harness.central import CentralSide, Heard
from tests.harness.commands import sda
from tests.harness.journey import Uploads, stream
from tests.harness.waiting import eventually

TEMPLATE = "migrated"
DAEMONS = ("ingest", "verify", "finalize", "mapper")
_NO_PAUSE = {"SDA_JANITOR_CATALOG_PAUSE_SECONDS": "0"}


def new_file(state=State.UPLOADED, user="ann", size=1):
    name = uuid4().hex
    return File(
        state=state,
        username=user,
        filepath=name,
        inbox_path=f"{user}/{name}",
        inbox_version=None,
        correlation_id=name,
        announced_sha256=None,
        size=size,
    )


def connect(url):
    return Database(DatabaseSettings.load(environment={"SDA_DATABASE_URL": url}), "test", patient=False)


@dataclass
class Server:
    postgres: Postgres
    owner: Database
    folder: object


@asynccontextmanager
async def with_a_template(folder):
    logs.configure("warning")  # as a daemon does. structlog's own default takes a second to draw each traceback
    async with AsyncExitStack() as stack:
        home, supervisor = stack.enter_context(closing(Home(folder))), Supervisor(folder)
        postgres = Postgres(home, await installer.installed(installer.POSTGRES_AND_RABBITMQ), None)
        await postgres.start(supervisor)
        stack.push_async_callback(supervisor.stop, "postgres")
        stack.push_async_callback((owner := connect(postgres.url())).close)

        async def created():
            try:
                await owner.execute(f"CREATE DATABASE {TEMPLATE}")
            except Outage:
                return False
            return True

        await eventually(created)
        await postgres.prepare(template := connect(postgres.url(database=TEMPLATE)), [*pipeline.DAEMONS, DOWNLOAD])
        await template.close()
        c4gh.generate(folder / "key", folder / "key.pub", b"", None)
        yield Server(postgres, owner, folder)


class Journal(CentralSide):
    """Central EGA's side of the database: its messages go to the journal, and the node's are read from tasks."""

    def __init__(self, bench):
        super().__init__()
        self._bench, self._seen = bench, set()

    async def send(self, message, correlation_id=None):
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        received = Received(read(body, InboxLayout()), correlation_id or str(uuid4()))
        await Router(self._bench.database, lambda _: None).route([received])
        return received.correlation_id

    async def listen(self):
        query = """
            SELECT id, kind, body, correlation_id FROM tasks WHERE kind LIKE 'files.%' AND id <> ALL($1)
            ORDER BY position
        """
        for task_id, kind, body, correlation_id in await self._bench.database.fetch(query, self._seen):
            self._seen.add(task_id)
            self.hear(Heard(kind, json.loads(body), correlation_id))


class Workbench(Uploads):
    def __init__(self, server, name, folder, stack):
        self._server, self._name, self._stack = server, name, stack
        self.database = connect(server.postgres.url(database=name))
        stack.push_async_callback(self.database.close)
        self.env = {f"SDA_{each.upper()}_LOCATION": str(folder / each) for each in ("inbox", "archive")}
        self.env |= {"SDA_PRIVATE_KEYS": str(server.folder / "key"), "SDA_BROKER_URL": "amqp://unused@127.0.0.1/"}
        self.public_key = read_public_key(server.folder / "key.pub")
        self.storages = Storages(self.database, self.env)
        self.central = Journal(self)
        self._daemons = {}
        self._chores = {}
        self.folder = folder

    @classmethod
    @asynccontextmanager
    async def of(cls, server, folder):
        name = f"test_{uuid4().hex}"
        await server.owner.execute(f"CREATE DATABASE {name} TEMPLATE {TEMPLATE}")
        async with AsyncExitStack() as stack:
            stack.push_async_callback(server.owner.execute, f"DROP DATABASE {name} WITH (FORCE)")
            bench = cls(server, name, folder, stack)
            for each in ("inbox", "archive"):
                (folder / each).mkdir()
            await storage.prepare(bench.database, bench.env)
            bench.inbox, bench.archive = await bench.storages.open("inbox"), await bench.storages.open("archive")
            yield bench

    async def add_storage(self, name, **settings):
        """A new folder, unless `settings` has a location. The daemons start afresh with it."""
        if "location" not in settings:
            (self.folder / name).mkdir(exist_ok=True)
        settings = {"location": self.folder / name} | settings
        self.env |= {prefix_of(name) + setting.upper(): str(value) for setting, value in settings.items()}
        self._daemons.clear()
        await storage.prepare(self.database, self.env)
        await self.storages.open(name)

    @property
    def settings(self):
        """With the owner's login."""
        return self.env | {"SDA_DATABASE_URL": self._server.postgres.url(database=self._name)}

    async def sda(self, *arguments, stdin=b"", **settings):
        return await sda(*arguments, env=self.settings | settings, stdin=stdin)

    def login(self, name):
        self._stack.push_async_callback((database := connect(self._server.postgres.url(name, self._name))).close)
        return database

    async def other_database(self):
        """The URL of an empty one on the same server."""
        await self._server.owner.execute(f"CREATE DATABASE {(name := f'other_{uuid4().hex}')}")
        self._stack.push_async_callback(self._server.owner.execute, f"DROP DATABASE {name} WITH (FORCE)")
        return self._server.postgres.url(database=name)

    async def verified(self, user, *names, size=1000):
        return await self.order("ingest", *[await self.announced(user, name, size) for name in names])

    async def ready(self, user, *names, size=1000):
        return await self.order("accession", *await self.verified(user, *names, size=size))

    async def order(self, kind, *uploads, **fields):
        """Send Central EGA's message for each upload, and do all the work that follows."""
        for upload in uploads:
            await upload.send(kind, **fields)
        await self.work()
        return list(uploads)

    async def released(self, dataset, uploads):
        await self.central.order("mapping", dataset, uploads)
        await self.central.order("release", dataset)
        await self.work("mapper")

    @cached_property
    def _announcer(self):
        return Announcer(self.database, lambda _: None, self.inbox, InboxLayout())

    async def announce(self, upload, digests=None):
        """As the inbox daemon does when it has hashed the upload."""
        digests = digests or UploadHasher().of(stream(upload.content))
        await self._announcer.upload(self.inbox.stat(upload.key), self._announcer.name_of(upload.key), digests)
        return upload

    async def announced(self, *arguments):
        return await self.announce(await self.upload(*arguments))

    async def apply(self, changes):
        await self.database.transact(partial(statements.execute, changes=changes))

    def new_daemon(self, name, **settings):
        """A daemon with its own login and no work yet."""
        url = self._server.postgres.url(name, self._name)
        daemon = Daemon(name, self.env | {"SDA_DATABASE_URL": url, "SDA_RETRY_SECONDS": "0.001"} | settings)
        self._stack.push_async_callback(daemon.database.close)
        return daemon

    async def workers(self, *names):
        """Those of these daemons as their own code builds them, apart from the ones that publish."""
        for name in names:
            if name not in self._daemons:
                self._daemons[name] = daemon = self.new_daemon(name)
                if name == "janitor":
                    self._chores = chores_of(daemon, JanitorSettings.load(environment=_NO_PAUSE))
                else:
                    importlib.import_module(f"{name}.__main__").build(daemon)
                await self.check_dependencies(name)
        return [each for name in names for each in self._daemons[name].pool.workers if not each.kind.is_outbound]

    async def check_dependencies(self, *names):
        """As the daemons, by default all that have been started, do every few seconds."""
        for name in names or self._daemons:
            for dependency in self._daemons[name].dependencies:
                if dependency.name != "broker":
                    await dependency.check()

    async def chores(self, *beginnings):
        """Have the janitor do once each chore whose name begins with one of these."""
        await self.workers("janitor")
        for beginning in beginnings:
            chosen = [chore for name, chore in self._chores.items() if name.startswith(beginning)]
            assert chosen, beginning
            for chore in chosen:
                await chore()

    async def run(self, worker):
        """Let a worker do one batch, and return that."""
        batch = await worker.start_batch()
        await worker.until_idle()
        return batch

    async def work(self, *names):
        """Run daemons, by default all, until only tasks that they keep postponing are left."""
        workers, before = await self.workers(*(names or DAEMONS)), None
        hurry = """
            WITH hurried AS (UPDATE tasks SET due_at = now() WHERE status = 'open' AND due_at > now())
            SELECT id, attempts, error_code, kind, is_large FROM tasks WHERE status = 'open' ORDER BY id
        """
        while (pending := await self.database.fetch(hurry)) != before:
            before, wanted = pending, {(task["kind"], task["is_large"]) for task in pending}
            for worker in workers:
                if (worker.kind.name, worker.room.is_large) in wanted:
                    await self.run(worker)
        await self.central.listen()
