"""A running local node, with handles on everything that a test wants to do to it or see of it."""

import asyncio
import json
import os
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import aio_pika
import aiohttp
import psutil
from crypt4gh.keys import c4gh
from prometheus_client.parser import text_string_to_metric_families

from sda.local import node as local
from sda.local.rabbitmq import LINK_USER
from sda.session import Session
from sda_common.broker.connection import Broker, BrokerSettings
from sda_common.concurrency import in_thread
from sda_common.crypt4gh.keys import id_of, read_public_key
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.pipeline import DAEMONS
from sda_common.storage.names import names_in
from tests.harness.central import Central
from tests.harness.commands import ROOT, sda
from tests.harness.folders import unmounted
from tests.harness.forks import ForkedProgram
from tests.harness.journey import Uploads
from tests.harness.proxy import Proxy
from tests.harness.waiting import eventually


class Rig(Uploads):
    def __init__(self, node, session, central, database):
        self.node, self.central, self.database = node, central, database
        self.supervisor = node.supervisor
        self.inbox, self.archive = session.storages["inbox"], session.storages["archive"]
        self.storages = session.storages
        self.public_key = read_public_key(node.path / "archive.pub")

    async def sda(self, *arguments, stdin=b"", **settings):
        return await sda(*arguments, env=self.node.env | settings, stdin=stdin)

    async def announced(self, user, filepath="sample.c4gh", size=1000):
        return await self.new_upload(user, filepath, size).announced()

    @asynccontextmanager
    async def endless_upload(self, user, name="endless", size=8 * 2**30):
        """A sparse file on a POSIX inbox that takes many seconds to copy, under a name that is not announced."""
        upload = await self.upload(user, f"{name}.part")
        os.truncate(path := self.node.path / "inbox" / upload.key, size)
        try:
            yield upload
        finally:
            os.truncate(path, 0)
            path.unlink()

    async def bodies(self):
        return {entry.key for entry in (await in_thread(self.archive.scan)).entries}

    def with_identity_of(self, name, folder):
        """Make a folder pass for one of the node's storages, as a copy of it would. Returns the setting."""
        (Path(folder) / ".sda").mkdir(parents=True)
        (Path(folder) / ".sda/identity").write_text(self.storage(name).read_mark("identity"))
        return {f"SDA_{name.upper()}_LOCATION": str(folder)}

    @asynccontextmanager
    async def further_key(self, folder):
        """A new key pair, and the settings that hold it too. The node may publish it, and retires it afterwards."""
        c4gh.generate(folder / "further", folder / "further.pub", b"", None)
        public_key = read_public_key(folder / "further.pub")
        try:
            yield public_key, {"SDA_PRIVATE_KEYS": f"{self.node.env['SDA_PRIVATE_KEYS']},{folder / 'further'}"}
        finally:
            await self.database.execute("UPDATE keys SET retired_at = now() WHERE id = $1", id_of(public_key))
            await self.until_ready()

    async def get(self, daemon, path):
        async with aiohttp.ClientSession() as http, http.get(self.node.address_of(daemon) + path) as response:
            return response.status, await response.text()

    async def metric(self, daemon, name, **labels):
        families = text_string_to_metric_families((await self.get(daemon, "/metrics"))[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    async def metric_exceeds(self, value, daemon, name, **labels):
        return await self.metric(daemon, name, **labels) > value

    async def until_waiting_for(self, dependency, *daemons):
        async def not_ready():
            answers = [await self.get(daemon, "/ready") for daemon in daemons]
            return all(status == 503 and dependency in json.loads(text)["waiting_for"] for status, text in answers)

        await eventually(not_ready)

    async def rabbitmqctl(self, *arguments):
        server = self.supervisor.programs["rabbitmq"]
        command = [*server.command[:-1], Path(server.command[-1]).with_name("rabbitmqctl"), *arguments]
        log = self.supervisor.log_of("rabbitmqctl")
        assert await (await replace(server, command=command).spawn(log)).wait() == 0, log.read_text()

    async def cut_link(self):
        """Central EGA drops the link's connections and refuses new ones. The test's own stays."""
        await self.rabbitmqctl("set_user_limits", LINK_USER, '{"max-connections": 0}')
        await self.rabbitmqctl("close_all_user_connections", LINK_USER, "cut")

    async def mend_link(self):
        await self.rabbitmqctl("clear_user_limits", LINK_USER, "all")

    @asynccontextmanager
    async def channel(self, daemon=None):
        environment = self.node.daemon(daemon).environment if daemon else self.node.env
        settings = BrokerSettings.load(environment=environment)
        async with await aio_pika.connect(settings.address, ssl_context=settings.tls_context()) as connection:
            yield await connection.channel()

    async def purge(self, name):
        """Empty a queue of the node, once it holds something."""
        async with self.channel() as channel:
            queue = await channel.get_queue(name)

            async def purged():
                return (await queue.purge()).message_count

            await eventually(purged)

    @asynccontextmanager
    async def unbound(self, name, routing_key=None):
        async with self.channel() as channel:
            queue = await channel.get_queue(name)
            await queue.unbind("sda", routing_key or name)
            try:
                yield
            finally:
                await queue.bind("sda", routing_key or name)

    def unmounted(self, name):
        return unmounted(self.node.path / name)

    @contextmanager
    def frozen(self, name):
        """Make a process and its children hang."""
        parent = psutil.Process(int((self.node.path / "pids" / name).read_text()))
        parent.suspend()
        children = parent.children()
        try:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.suspend()
            yield
        finally:
            for process in (parent, *children):
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    @asynccontextmanager
    async def slowed(self, daemon, **settings):
        """Run a daemon whose large transfers with the S3 archive can be held part of the way."""
        async with (
            Proxy(self.node.home.port("minio-tls")) as proxy,
            self.changed(daemon, SDA_ARCHIVE_S3_ENDPOINT=f"https://127.0.0.1:{proxy.port}", **settings),
        ):
            proxy.hold_after(20 * 2**20)
            try:
                yield proxy
            finally:
                proxy.release()

    def broker(self):
        return Broker(self.node.load(BrokerSettings), "test")

    async def start(self, name, command=None, **settings):
        program = self.node.daemon(name, **settings)
        if command:
            program = replace(program, command=command, environment={**program.environment, "PYTHONPATH": str(ROOT)})
        await self.supervisor.start(name, program)
        await self.node.wait_until_ready(name)

    @asynccontextmanager
    async def without(self, *names):
        """Stop daemons or servers for the block. Whatever runs under their names at its end is replaced."""
        programs = {name: self.supervisor.programs[name] for name in names}
        await asyncio.gather(*map(self.supervisor.stop, names))
        try:
            yield
        finally:
            for name, program in programs.items():
                if name in self.supervisor.running:
                    await self.supervisor.stop(name)
                await self.supervisor.start(name, program)
            await self.until_ready()

    @asynccontextmanager
    async def changed(self, *names, command=None, **settings):
        """Run daemons with other settings for the block."""
        async with self.without(*names):
            await asyncio.gather(*(self.start(name, command, **settings) for name in names))
            yield

    @asynccontextmanager
    async def replica(self, *names, **settings):
        await asyncio.gather(*(self.start(name, **settings) for name in names))
        try:
            yield
        finally:
            await asyncio.gather(*(self.supervisor.stop(name) for name in names if name in self.supervisor.running))

    async def until_ready(self):
        daemons = [name for name in self.supervisor.running if name.partition("-")[0] in DAEMONS]
        await self.node.wait_until_ready(*daemons)


class ForkingNode(local.LocalNode):
    def daemon(self, name, **settings):
        return ForkedProgram(**vars(super().daemon(name, **settings)))


@asynccontextmanager
async def rigged(path, kind=ForkingNode, central=local.Central.NONE, **options):
    async with (
        local.running(path, local.Options(central=central, **options), kind) as node,
        Session(node.env) as session,
        nullcontext() if node.is_standalone else Central(node.env) as central,
    ):
        database = Database(node.load(DatabaseSettings), "test", patient=True)
        session.push_async_callback(database.close)
        for name in names_in(node.env):
            await session.storage(name)
        yield Rig(node, session, central, database)
