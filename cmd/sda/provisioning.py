"""Setting up a broker, a database and storage that somebody else runs."""

import base64
import hashlib
import hmac
import os
from collections.abc import Mapping

from pydantic import DirectoryPath, Field, SecretStr
from pydantic_settings import SettingsConfigDict
from tenacity import retry, retry_if_exception_message, stop_after_attempt, wait_random

from sda import topology
from sda.session import Session
from sda_common.concurrency import in_thread
from sda_common.database.connection import Database, Sql
from sda_common.errors import SdaError, SettingError
from sda_common.messaging.broker import BrokerSettings
from sda_common.messaging.management import Management
from sda_common.settings import Settings, read_secret
from sda_common.storage import OPTIONAL, has_storage
from sda_common.storage.settings import StorageSettings
from sda_common.storage.volume import MARKER, Volume

_SET_PASSWORD = "SELECT format('ALTER ROLE %I LOGIN PASSWORD %L', $1::text, $2::text)"
_SHORTEST_PASSWORD = 12
_WHAT_IT_HOLDS = {
    "inbox": "TABLE inbox_entries",
    "archive": "SELECT FROM files WHERE body_sha256 IS NOT NULL",
    "backup": "SELECT FROM files WHERE backup_copy = 'good'",
    "catalog": "TABLE catalogs",
}


class LoginSettings(Settings):
    logins_dir: DirectoryPath | None = Field(
        None,
        description="A folder with the daemons' passwords, in files such as `ingest-database` and `ingest-broker`. "
        "A daemon without a file keeps the login that it has.",
    )

    def passwords(self, server: str) -> dict[str, str]:
        """By daemon."""
        files = {daemon: self.logins_dir / f"{daemon}-{server}" for daemon in topology.DAEMONS if self.logins_dir}
        found = {daemon: read_secret(path) for daemon, path in files.items() if path.exists()}
        for daemon, password in found.items():
            if len(password) < _SHORTEST_PASSWORD or not (password.isascii() and password.isprintable()):
                complaint = f"{files[daemon].name} needs {_SHORTEST_PASSWORD} or more printable ASCII characters"
                raise SettingError(self.variable("logins_dir"), complaint)
        return found


class LinkSettings(Settings):
    model_config = SettingsConfigDict(env_prefix="SDA_LINK_")

    url: SecretStr | None = Field(
        None, description="Central EGA's AMQP URI, as RabbitMQ is to use it. Without it, the link is left as it is."
    )
    queue: str = Field("to_fega", description="Central EGA's queue for this node.")
    exchange: str = Field("localega", description="Central EGA's exchange for this node.")

    def check(self) -> None:
        if self.url and not self.url.get_secret_value().startswith(("amqps://", "amqp://")):
            raise SettingError(self.variable("url"), "must start with amqps:// or amqp://")


# RabbitMQ looks before it creates, so of two runs at once, one can be told that a user already exists.
@retry(
    retry=retry_if_exception_message(match=".*already_exists"),
    stop=stop_after_attempt(10),
    wait=wait_random(0, 1),
    reraise=True,
)
async def apply_to_broker(environment: Mapping[str, str]) -> dict[str, int]:
    """Return how many definitions of each kind there were."""
    management, link = (
        Management(BrokerSettings.load(environment=environment)),
        LinkSettings.load(environment=environment),
    )
    passwords = LoginSettings.load(environment=environment).passwords("broker")
    users = {user["name"] for user in await management.request("users")}
    daemons = [daemon for daemon in topology.DAEMONS if daemon in passwords or f"sda_{daemon}" in users]
    definitions = topology.merged(
        topology.shipped(),
        *(topology.daemon_user(daemon, password) for daemon, password in passwords.items()),
        *map(topology.permissions, daemons),
        topology.link(link.url.get_secret_value(), link.queue, link.exchange, management.vhost) if link.url else {},
    )
    definitions = topology.moved_to(management.vhost, definitions)
    if management.vhost not in {vhost["name"] for vhost in await management.request("vhosts")}:
        await management.request("vhosts/{vhost}", {}, "PUT")  # unlike an import, this gives us rights to it
    await management.request("definitions", definitions)
    return {kind: len(items) for kind, items in definitions.items()}


async def prepare_storage(session: Session) -> list[str]:
    """Return the names of the volumes that were new."""
    database, marked = await session.database(), []
    for name, holdings in _WHAT_IT_HOLDS.items():
        if name in OPTIONAL and not has_storage(name, session.environment):
            continue
        settings = StorageSettings.load(f"SDA_{name.upper()}_", session.environment)
        if not settings.is_s3 and not (volume := Volume(settings)).marker.exists():
            is_empty = all(child.name == "lost+found" for child in volume.root.iterdir())
            if is_empty and await database.fetchval(f"SELECT EXISTS ({holdings})"):
                advice = f"Mount it. If it has been lost, create the folder {MARKER} in the new one."
                raise SdaError(f"{volume.root} is empty, but the database knows of files in the {name}. {advice}")
            volume.marker.mkdir(exist_ok=True)
            marked.append(name)
        await in_thread(session.storage(name).check)
    return marked


async def allow_logins(database: Database, passwords: Mapping[str, str]) -> None:
    async def write(sql: Sql) -> None:
        await sql.execute("SELECT pg_advisory_xact_lock(0, 0)")
        for daemon, password in passwords.items():
            await sql.execute(await sql.fetchval(_SET_PASSWORD, f"sda_{daemon}", _scram_verifier(password)))

    await database.transact(write)


def _scram_verifier(password: str, rounds: int = 4096) -> str:
    """What PostgreSQL stores. The password itself would show in the server's log if the statement were logged."""
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt := os.urandom(16), rounds)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = (salt, stored_key, hmac.digest(salted, b"Server Key", "sha256"))
    return "SCRAM-SHA-256${}:{}${}:{}".format(rounds, *(base64.b64encode(part).decode() for part in parts))
