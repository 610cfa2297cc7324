"""Starting and stopping the local node."""

import asyncio
import os
import re
import shlex
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import aiohttp
from crypt4gh.keys import c4gh

from sda.commands.options import Central
from sda.local import directory, installer, sftp
from sda.local.certificates import Authority
from sda.local.home import HOST, Home
from sda.local.minio import Minio
from sda.local.postgres import Postgres
from sda.local.rabbitmq import RabbitMq
from sda.local.supervisor import Program, Supervisor
from sda.output_file import write_private
from sda.provisioning import storage
from sda.provisioning.logins import DOWNLOAD
from sda_common.actions import tokens
from sda_common.broker.connection import Broker, BrokerSettings
from sda_common.concurrency import in_thread
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.errors import Outage, SdaError, describe
from sda_common.pipeline import DAEMONS
from sda_common.reports.lookup import NotFound
from sda_common.settings import S, refuse_unknown_settings
from sda_common.standalone import StandaloneSettings
from sda_common.states import Role
from sda_common.storage.layout import InboxLayout
from sda_common.storage.names import names_in
from sda_common.storage.settings import ArchiveSettings, settings_of

SERVERS = ("postgres", "rabbitmq", "minio", "minio-tls", "epmd")
STORAGES = ("inbox", "archive", "catalog")

_HOLDERS_OF_THE_KEY = ("ingest", "verify")
_CHOSEN_BY_THE_NODE = re.compile(
    "SDA_(API|DATABASE|BROKER|CENTRAL|INBOX|CATALOG|DIRECTORY|DEMO|HTTP|KEY|LOGINS|PRIVATE|PUBLIC)_"
    "|SDA_STANDALONE$"
    "|SDA_(ARCHIVE|BACKUP)_(LOCATION|S3_|TLS_)"
    "|SDA_SFTP_(HOST|PORT|ADDRESS)|SDA_S3_INBOX_(HOST|PORT|URL|TLS_)"
)
_FOR_PEOPLE = ("SDA_CENTRAL_", "SDA_DEMO_", "SDA_API_TOKEN")
_SECONDS_TO_START = 120


@dataclass(frozen=True)
class Options:
    storage: Mapping[str, str] = field(default_factory=dict)
    """`posix` or `s3`, for `inbox`, `archive`, `catalog` and, if there is to be one, `backup`.

    By default as at the last start, or else `posix`.
    """
    central: Central | None = None
    """By default the stand-in, unless the node is standalone."""
    without: Collection[str] = ()
    replicas: int = 1
    tls: bool = False
    settings: Mapping[str, str] = field(default_factory=dict)


class LocalNode:
    def __init__(self, home: Home, options: Options) -> None:
        self.home = home
        self.path = home.path
        self.options = options
        self.supervisor = Supervisor(home.path)
        self.env: dict[str, str] = {}
        """The settings in DIR/env. They log in as the owner of the database and of the vhost."""
        self._authority = Authority() if options.tls else None

    def load(self, kind: type[S]) -> S:
        """A group of the node's settings, whatever this process's own environment holds."""
        return kind.load(environment=self.env)

    def daemon(self, name: str, **settings: str) -> Program:
        """How to run `name`, which is a daemon or a further replica such as `ingest-2`, with its own logins."""
        daemon = name.partition("-")[0]
        own = {
            "SDA_DATABASE_URL": self.postgres.url(daemon),
            "SDA_BROKER_URL": self.rabbitmq.url(daemon),
            "SDA_HTTP_PORT": str(self.home.port(name)),
        }
        if daemon == "api":
            own["SDA_API_PORT"] = str(self.home.port(f"{name}-front"))
        if daemon == "inbox" and "SDA_SFTP_PORT" in self.env:
            own["SDA_SFTP_PORT"] = str(self.home.port(f"{name}-sftp"))
            own["SDA_SFTP_HOST_KEY"] = str(self.path / "sftp_host_key")
        if daemon == "inbox" and "SDA_S3_INBOX_URL" in self.env:
            own["SDA_S3_INBOX_PORT"] = str(self.home.port(f"{name}-s3"))
        kept_back = _FOR_PEOPLE if daemon in _HOLDERS_OF_THE_KEY else (*_FOR_PEOPLE, "SDA_PRIVATE_", "SDA_KEY_")
        shared = {key: value for key, value in self.env.items() if not key.startswith(kept_back)}
        return _python(daemon, shared | own | settings)

    def address_of(self, name: str) -> str:
        return f"http://{HOST}:{self.home.port(name)}"

    async def wait_until_ready(self, *daemons: str) -> None:
        async with aiohttp.ClientSession() as http:

            async def check(name: str) -> None:
                async with http.get(f"{self.address_of(name)}/ready") as response:
                    if not response.ok:
                        raise Outage(await response.text())

            for name in daemons:
                await self._wait_for(name, partial(check, name))

    async def start(self) -> None:
        refuse_unknown_settings()
        self.is_standalone = self._is_standalone()
        kinds = self._storage_kinds()
        await self._start_servers(with_s3="s3" in kinds.values())
        self.env = self._settings(kinds)
        write_private(self.path / "env", "".join(f"{name}={_quoted(value)}\n" for name, value in self.env.items()))
        users = str(self.path / "users"), str(self.home.port("directory"))
        await self.supervisor.start("directory", _python("sda.local.directory", self.env, *users))
        has_its_storages = await self._prepare_servers(kinds)

        if self.options.central != Central.NONE and not self.is_standalone:
            central = self.options.central or Central.STAND_IN
            await self.supervisor.start("central", _python("sda.local.central", self.env, central))
        await self._wait_for("directory", partial(directory.require_listening, self.home))
        suffixes = ["", *(f"-{number}" for number in range(2, self.options.replicas + 1))]
        names = [daemon + suffix for daemon in DAEMONS if daemon not in self.options.without for suffix in suffixes]
        for name in names:
            await self.supervisor.start(name, self.daemon(name))
        if has_its_storages:
            await self.wait_until_ready(*names)

    async def stop(self) -> None:
        clients = [name for name in self.supervisor.running if name not in SERVERS]
        for names in (clients, SERVERS[:-1], SERVERS[-1:]):
            await asyncio.gather(*(self.supervisor.stop(name) for name in names if name in self.supervisor.running))

    def _is_standalone(self) -> bool:
        """A folder stays what it was, or a stand-in would give its own IDs to a standalone node's files."""
        memory, central = self.home.memory, self.options.central
        given = {name: value for name, value in os.environ.items() if name == "SDA_STANDALONE"}
        by_the_settings = StandaloneSettings.load(environment=given).standalone
        wanted = central == Central.STANDALONE if central else by_the_settings
        if memory.is_standalone is None:
            memory.is_standalone = bool(wanted) and not memory.storage  # one from an earlier release is federated
        if wanted not in (None, memory.is_standalone):
            mode = "standalone" if memory.is_standalone else "federated"
            raise SdaError(f"The node in {self.path} is {mode}. Use another folder.")
        return memory.is_standalone

    def _storage_kinds(self) -> dict[str, str]:
        kinds = self.home.memory.storage
        for name in dict.fromkeys([*STORAGES, *self.options.storage]):
            wanted = self.options.storage.get(name)
            if kinds.setdefault(name, wanted or "posix") != (wanted or kinds[name]):
                raise SdaError(f"The node in {self.path} has its {name} on {kinds[name]}. Use another folder.")
        self.home.save()
        return kinds

    async def _start_servers(self, *, with_s3: bool) -> None:
        tls = self._authority.issue("server") if self._authority else None
        prefix = await installer.installed(installer.POSTGRES_AND_RABBITMQ)
        self.rabbitmq, self.postgres = RabbitMq(self.home, prefix, tls), Postgres(self.home, prefix, tls)
        await self.rabbitmq.start(self.supervisor)
        await self.postgres.start(self.supervisor)
        if with_s3:
            self.minio = Minio(self.home, await installer.installed(installer.MINIO), tls)
            await self.minio.start(self.supervisor)

    def _settings(self, kinds: Mapping[str, str]) -> dict[str, str]:
        public_key, private_key = self.path / "archive.pub", self.path / "archive.key"
        if not private_key.exists():
            c4gh.generate(private_key, public_key, self.home.password("archive key").encode(), None)
        if not (sources := self.path / "sources.yaml").exists():
            sources.write_text("sources:\n")
        passphrases = [self.home.password("archive key"), *os.environ.get("SDA_KEY_PASSPHRASE", "").splitlines()]
        groups = {
            "DATABASE": {"URL": self.postgres.url()},
            "BROKER": {"URL": self.rabbitmq.url(), "MANAGEMENT_URL": self.rabbitmq.management_url},
        }
        if not self.is_standalone:
            groups["CENTRAL"] = {"URL": self.rabbitmq.central_url}
        groups |= {name.upper(): self.minio.settings(name) for name in kinds if kinds[name] == "s3"}
        if self._authority:
            for part, pem in self._authority.issue("client")._asdict().items():
                write_private(path := self.path / "tls" / f"{part}.pem", pem)
                for group in groups.values():
                    group[f"TLS_{part.upper()}"] = str(path)
        groups |= {name.upper(): {"LOCATION": str(self.path / name)} for name in kinds if kinds[name] == "posix"}
        return {
            "SDA_WATCH_INTERVAL_SECONDS": "0.5",
            "SDA_WATCH_SETTLE_SECONDS": "3",
            "SDA_SOURCES_SETTLE_SECONDS": "3",
            "SDA_SOURCES_FILE": str(sources),
            **{k: v for k, v in os.environ.items() if k.startswith("SDA_") and not _CHOSEN_BY_THE_NODE.match(k)},
            **{f"SDA_{name}_{key}": value for name, group in groups.items() for key, value in group.items()},
            **({"SDA_STANDALONE": "true"} if self.is_standalone else {}),
            "SDA_PUBLIC_KEY": str(public_key),
            "SDA_PRIVATE_KEYS": ",".join(map(str, dict.fromkeys([private_key, *sorted(self.path.glob("*.key"))]))),
            "SDA_KEY_PASSPHRASE": "\n".join(dict.fromkeys(passphrases)),
            "SDA_HTTP_PORT": "0",
            "SDA_API_PORT": "0",
            "SDA_API_URL": self.address_of("api-front"),
            "SDA_API_TOKEN_FILE": str(self.path / "token"),
            **self._for_uploaders(kinds["inbox"]),
            "AWS_EC2_METADATA_DISABLED": "true",
            **self.options.settings,
        }

    def _for_uploaders(self, inbox_kind: str) -> dict[str, str]:
        settings = directory.prepare(self.home)
        if InboxLayout.load(environment={**os.environ, **self.options.settings}).style != "localega":
            return settings
        settings["SDA_S3_INBOX_URL"] = f"{'https' if self._authority else 'http'}://{HOST}:{self.home.port('inbox-s3')}"
        settings["SDA_S3_INBOX_PORT"] = "0"
        if self._authority:
            server = self._authority.issue("inbox")
            write_private(path := self.path / "tls/inbox.pem", server.cert + server.key)
            settings["SDA_S3_INBOX_TLS_CERT"] = str(path)
        return settings | (sftp.prepare(self.home) if inbox_kind == "posix" else {})

    async def _prepare_servers(self, kinds: Mapping[str, str]) -> bool:
        """Say whether every storage is the node's own. If not, the node still runs, so that it can be put right."""
        database = Database(self.load(DatabaseSettings), "sda", patient=False)
        try:
            await self._wait_for("postgres", lambda: self.postgres.prepare(database, [*DAEMONS, DOWNLOAD]))
            await self._provide_token(database)
            has_its_storages = await self._prepare_storages(database, kinds)
        finally:
            await database.close()

        async def connect() -> None:
            async with Broker(self.load(BrokerSettings), "sda").connected():
                pass

        await self._wait_for("rabbitmq", connect)
        return has_its_storages

    async def _prepare_storages(self, database: Database, kinds: Mapping[str, str]) -> bool:
        for name in kinds:
            if kinds[name] == "posix":
                (self.path / name).mkdir(exist_ok=True)
            else:
                await self._wait_for("minio", self.minio.require_ready)
                # MinIO can delete an upload without risk to a newer one only by its version.
                create = partial(self.minio.create_bucket, settings_of(name, self.env), name == "inbox")
                await self._wait_for("minio", partial(in_thread, create))
        marked = {name for (name,) in await database.fetch("SELECT name FROM storages WHERE marked_at IS NOT NULL")}
        for name in set(names_in(self.env)) - kinds.keys() - marked:
            further = settings_of(name, self.env)
            if isinstance(further, ArchiveSettings) and not (further.is_s3 or further.read_only):
                with suppress(OSError):  # it is then reported as away
                    Path(further.location).mkdir()
        try:
            await storage.prepare(database, self.env)
        except storage.NotOurs as complaint:
            print(f"sda: {describe(complaint)} Files wait until then.", file=sys.stderr)
            return False
        return True

    async def _provide_token(self, database: Database) -> None:
        path = self.path / "token"
        if not (path.exists() and await tokens.in_force(database, tokens.digest(path.read_text().strip()))):
            with suppress(NotFound):
                await tokens.revoke(database, "local", "the local node")
            write_private(path, await tokens.create(database, "local", Role.OPERATOR, "the local node") + "\n")

    async def _wait_for(self, name: str, attempt: Callable[[], Awaitable[object]]) -> None:
        deadline = asyncio.get_running_loop().time() + _SECONDS_TO_START
        deaths = self.supervisor.deaths[name]
        while True:
            try:
                await attempt()
                return
            except (Outage, aiohttp.ClientError) as error:
                if self.supervisor.deaths[name] > deaths + 1 or asyncio.get_running_loop().time() > deadline:
                    log = self.supervisor.log_of(name)
                    last_words = log.read_text(errors="replace").strip().rpartition("\n")[2] or describe(error)
                    raise SdaError(f"{name} did not start (see {log}): {last_words}") from error
            await asyncio.sleep(0.05)


@asynccontextmanager
async def running(path: Path, options: Options, kind: type[LocalNode] = LocalNode) -> AsyncIterator[LocalNode]:
    with closing(Home(path)) as home:
        node = kind(home, options)
        try:
            await node.start()
            yield node
        finally:
            await node.stop()


def _python(module: str, settings: Mapping[str, str], *arguments: str) -> Program:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SDA_")}
    return Program([sys.executable, "-P", "-m", module, *arguments], inherited | dict(settings))


def _quoted(value: str) -> str:
    """Bare wherever a shell allows it, so that simpler readers can use the file too."""
    return value if re.fullmatch(r"([\w@%+=:,./?-]|\{user\})*", value) else shlex.quote(value)
