"""The names and passwords with which the daemons log in to PostgreSQL and RabbitMQ."""

from pathlib import Path

from pydantic import DirectoryPath, Field

from sda_common import pipeline
from sda_common.errors import SdaError, SettingError
from sda_common.settings import Settings, read_secret

DOWNLOAD = "download"
"""The login of NeIC's download service, which is no daemon of the node."""
DEFAULT_PREFIX = "sda_"
_SHORTEST_PASSWORD = 12


class LoginSettings(Settings):
    logins_dir: DirectoryPath | None = Field(
        None,
        description="A folder with the daemons' passwords, in files such as `ingest-database` and `ingest-broker`. "
        "A daemon without a file keeps the login that it has. `download-database` is for NeIC's download service.",
    )
    logins_prefix: str | None = Field(
        None,
        pattern="^[a-z][a-z0-9_]{0,39}$",
        description="What the daemons' login names start with: `sda_`, unless it is set. Nodes that share a server "
        "each need their own. Give it to each of these commands.",
    )

    def broker_user(self, daemon: str) -> str:
        return (self.logins_prefix or DEFAULT_PREFIX) + daemon

    def passwords(self, server: str) -> dict[str, str]:
        """By daemon."""
        logins = [*pipeline.DAEMONS, DOWNLOAD] if server == "database" else pipeline.DAEMONS
        files = {daemon: self.logins_dir / f"{daemon}-{server}" for daemon in logins if self.logins_dir}
        found = {daemon: read_secret_file(path) for daemon, path in files.items() if path.exists()}
        for daemon, password in found.items():
            if len(password) < _SHORTEST_PASSWORD or not (password.isascii() and password.isprintable()):
                complaint = f"{files[daemon].name} needs {_SHORTEST_PASSWORD} or more printable ASCII characters"
                raise SettingError(self.variable("logins_dir"), complaint)
        return found


def read_secret_file(path: Path) -> str:
    try:
        return read_secret(path)
    except UnicodeError:
        raise SdaError(f"{path} is not UTF-8. Save it as UTF-8.") from None
