"""A running local node, with handles on everything that a test wants to do to it or see of it."""

import asyncio
import hashlib
import json
import os
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from sda.local import node as local
from sda.local.central import accession_id_of
from sda.public_keys import read_public_key
from sda.session import Session
from sda_common.concurrency import in_thread
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.messaging.broker import Broker, BrokerSettings
from sda_common.storage.layout import body_key
from tests.harness.central import Central
from tests.harness.uploads import checksums, encrypt
from tests.harness.waiting import eventually

ROOT = Path(__file__).parents[2]


def stream(*pieces):
    for piece in pieces:
        for at in range(0, len(piece), 2**21):
            yield memoryview(piece)[at : at + 2**21]


def read(storage, key):
    with storage.open(key) as reader:
        return b"".join(map(bytes, reader.chunks()))


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        return json.loads(self.out)


async def run(program, *arguments, env=None, stdin=b""):
    """Run one of the project's console scripts."""
    outer = {
        name: value for name, value in os.environ.items() if not name.startswith("SDA_") or name == "SDA_CACHE_DIR"
    }
    pipe = asyncio.subprocess.PIPE
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    process = await asyncio.create_subprocess_exec(
        *command, env=outer | (env or {}), stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        out, err = await asyncio.wait_for(process.communicate(stdin), 90)
    except TimeoutError:
        process.kill()
        raise
    return Result(process.returncode, out.decode(), err.decode())


class Rig:
    def __init__(self, node, session, central, database):
        self.node, self.central, self.database = node, central, database
        self.supervisor = node.supervisor
        self.inbox, self.archive = session.storage("inbox"), session.storage("archive")
        self.public_key = read_public_key(node.path / "archive.pub")

    async def sda(self, *arguments, stdin=b"", **settings):
        return await run("sda", *arguments, env=self.node.env | settings, stdin=stdin)

    def new_upload(self, user, filepath="sample.c4gh", size=1000):
        plaintext = os.urandom(size)
        return Upload(self, user, filepath, encrypt(plaintext, self.public_key), plaintext)

    async def upload(self, user, filepath="sample.c4gh", size=1000):
        return await self.new_upload(user, filepath, size).put()

    @asynccontextmanager
    async def endless_upload(self, user, name="endless"):
        """A sparse file on a POSIX inbox that takes many seconds to copy, under a name that is not announced."""
        upload = await self.upload(user, f"{name}.part")
        os.truncate(path := self.node.path / "inbox" / upload.key, 8 * 2**30)
        try:
            yield upload
        finally:
            os.truncate(path, 0)
            path.unlink()

    async def bodies(self):
        return {entry.key for entry in (await in_thread(self.archive.scan)).entries}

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

    def broker(self, daemon=None):
        environment = self.node.daemon(daemon).environment if daemon else self.node.env
        return Broker(BrokerSettings.load(environment=environment), "test")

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
    async def changed(self, name, command=None, **settings):
        """Run a daemon with other settings for the block."""
        async with self.without(name):
            await self.start(name, command, **settings)
            yield

    @asynccontextmanager
    async def replica(self, *names, **settings):
        await asyncio.gather(*(self.start(name, **settings) for name in names))
        try:
            yield
        finally:
            await asyncio.gather(*(self.supervisor.stop(name) for name in names if name in self.supervisor.running))

    async def until_ready(self):
        daemons = [name for name in self.supervisor.running if name.partition("-")[0] in local.DAEMONS]
        await self.node.wait_until_ready(*daemons)


@dataclass
class Upload:
    """One file, from the uploader's side and from Central EGA's."""

    rig: Rig
    user: str
    filepath: str
    content: bytes
    plaintext: bytes | None = None

    @property
    def key(self):
        return f"{self.user}/{self.filepath.lstrip('/')}"

    @property
    def accession_id(self):
        return accession_id_of(hashlib.sha256(self.plaintext).hexdigest())

    async def put(self):
        await in_thread(self.rig.inbox.write, self.key, len(self.content), stream(self.content))
        return self

    async def send(self, kind, correlation_id=None, **fields):
        """Send Central EGA's message of this kind. A field that is None is left out."""
        if kind == "accession":
            usual = {"accession_id": self.accession_id, "decrypted_checksums": checksums(self.plaintext)}
        else:
            usual = {"encrypted_checksums": checksums(self.content, ["sha256"])}
        message = {"type": kind, "user": self.user, "filepath": self.filepath, **usual, **fields}
        return await self.rig.central.send({k: v for k, v in message.items() if v is not None}, correlation_id)

    def received(self, *kinds, **fields):
        return self.rig.central.received(self.user, self.filepath, *(f"files.{kind}" for kind in kinds), **fields)

    async def expect(self, *kinds, **fields):
        return await self.rig.central.expect(self.user, self.filepath, *(f"files.{kind}" for kind in kinds), **fields)

    async def verified(self):
        await self.send("ingest")
        return await self.expect("verified", decrypted_checksums=checksums(self.plaintext))

    async def completed(self):
        await self.expect("verified", decrypted_checksums=checksums(self.plaintext))
        await self.send("accession")
        return await self.expect("completed", accession_id=self.accession_id)

    async def ready(self):
        await self.send("ingest")
        await self.completed()
        return await self.in_state("ready")

    async def rows(self):
        return await self.rig.database.fetch("SELECT * FROM files WHERE inbox_path = $1 ORDER BY created_at", self.key)

    async def in_state(self, state):
        """The newest row at the path, once it is in the state."""

        async def newest():
            rows = await self.rows()
            return rows and rows[-1]["state"] == state and rows[-1]

        return await eventually(newest)

    async def being_read(self):
        """The row, once a worker is part of the way through the file."""
        query = "SELECT * FROM files WHERE inbox_path = $1 AND claim_progress > 0"
        return (await eventually(lambda: self.rig.database.fetch(query, self.key)))[0]

    async def events(self):
        query = "SELECT event FROM events JOIN files ON files.id = file_id WHERE inbox_path = $1 ORDER BY events.id"
        return [row["event"] for row in await self.rig.database.fetch(query, self.key)]

    async def bodies(self):
        return {body_key(row["id"]) for row in await self.rows()} & await self.rig.bodies()

    async def leaves_nothing(self):
        async def nothing():
            keys = {body_key(row["id"]) for row in await self.rows()}
            partials = [partial for key in keys for partial in await in_thread(self.rig.archive.partials, key)]
            return not partials and not keys & await self.rig.bodies()

        return await eventually(nothing)

    async def messages(self, routing_key, status):
        query = """
            SELECT outbox.* FROM outbox
            LEFT JOIN journal ON journal.id = journal_id LEFT JOIN files ON files.id = outbox.file_id
            WHERE $1 IN (journal.inbox_path, files.inbox_path) AND routing_key = $2 AND status = $3 ORDER BY position
        """
        return await self.rig.database.fetch(query, self.key, routing_key, status)


@asynccontextmanager
async def rigged(path, **options):
    async with (
        local.running(path, local.Options(stand_in=False, **options)) as node,
        Session(node.env) as session,
        Central(node.env) as central,
    ):
        database = Database(node.load(DatabaseSettings), "test", patient=True)
        session.push_async_callback(database.close)
        yield Rig(node, session, central, database)
