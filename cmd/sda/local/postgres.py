"""The local node's PostgreSQL."""

import shutil
import signal
from collections.abc import Iterable
from pathlib import Path

from sda.local.home import HOST, Credentials, Home
from sda.local.supervisor import Supervisor
from sda.provisioning.database import migrate
from sda.provisioning.roles import allow_logins
from sda_common.database.connection import Database
from sda_common.errors import SdaError

OWNER = "sda"


class Postgres:
    def __init__(self, home: Home, prefix: Path, tls: Credentials | None) -> None:
        self._home = home
        self._prefix = prefix
        self._tls = tls
        self._folder = home.server_folder("postgres")

    def url(self, daemon: str | None = None, database: str = "postgres") -> str:
        role = f"sda_{daemon}" if daemon else OWNER
        login = f"{role}:{self._home.password(f'postgres {role}')}"
        return f"postgresql://{login}@{HOST}:{self._home.port('postgres')}/{database}" + (
            "" if self._tls else "?sslmode=disable"
        )

    async def start(self, supervisor: Supervisor) -> None:
        folder = self._folder
        if not (folder.path / "data").exists():
            await self._create_cluster(supervisor.log_of("postgres"))
        rule = (
            "hostssl all all all scram-sha-256 clientcert=verify-ca" if self._tls else "host all all all scram-sha-256"
        )
        options = {
            "listen_addresses": HOST,
            "port": self._home.port("postgres"),
            "unix_socket_directories": "",
            "max_connections": 300,
            "hba_file": folder.put("pg_hba.conf", f"{rule}\n"),
        }
        if self._tls:
            ca, cert, key = folder.put_credentials(self._tls)
            options |= {"ssl": "on", "ssl_ca_file": ca, "ssl_cert_file": cert, "ssl_key_file": key}
        command = [self._prefix / "bin/postgres", "-D", folder.inside / "data"]
        arguments = [f"--{name}={value}" for name, value in options.items()]
        await supervisor.start("postgres", folder.program(self._prefix, [*command, *arguments], {}, signal.SIGINT))

    async def prepare(self, database: Database, daemons: Iterable[str]) -> None:
        """Bring the schema up to date, and let each daemon's role log in."""
        await migrate(database, {"SDA_STANDALONE": "true"} if self._home.memory.is_standalone else {})
        await allow_logins(database, {daemon: self._home.password(f"postgres sda_{daemon}") for daemon in daemons})

    async def _create_cluster(self, log: Path) -> None:
        folder = self._folder
        shutil.rmtree(folder.path / "new", ignore_errors=True)
        password = folder.put("password", self._home.password(f"postgres {OWNER}"))
        options = [f"--username={OWNER}", f"--pwfile={password}", "--auth=scram-sha-256", "--no-locale", "-EUTF8"]
        options.append("--set=scram_iterations=1")  # the passwords are long and random, so more only slows each login
        initdb = folder.program(self._prefix, [self._prefix / "bin/initdb", *options, folder.inside / "new"], {})
        if await (await initdb.spawn(log)).wait():
            raise SdaError(f"Cannot create the database: {log.read_text().strip()}")
        (folder.path / "password").unlink()
        (folder.path / "new").rename(folder.path / "data")
