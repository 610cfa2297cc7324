"""The local node's S3 server."""

from contextlib import closing
from pathlib import Path

import aiohttp

from sda.local.home import HOST, Credentials, Home
from sda.local.supervisor import Supervisor
from sda_common.concurrency import run_aside
from sda_common.errors import Misconfigured
from sda_common.storage.settings import StorageSettings

_USER = "sda"


class Minio:
    def __init__(self, home: Home, prefix: Path, tls: Credentials | None) -> None:
        self._home = home
        self._prefix = prefix
        self._tls = tls
        self._folder = home.server_folder("minio")

    def settings(self, bucket: str) -> dict[str, str]:
        """A storage's settings, without their prefix."""
        scheme, port = ("https", "minio-tls") if self._tls else ("http", "minio")
        return {
            "LOCATION": f"s3://{bucket}",
            "S3_ENDPOINT": f"{scheme}://{HOST}:{self._home.port(port)}",
            "S3_ACCESS_KEY": _USER,
            "S3_SECRET_KEY": self._home.password("minio"),
        }

    async def start(self, supervisor: Supervisor) -> None:
        folder, port = self._folder, self._home.port("minio")
        environment = {
            "MINIO_ROOT_USER": _USER,
            "MINIO_ROOT_PASSWORD": self._home.password("minio"),
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        # Without --quiet, its banner shows the password.
        command = [self._prefix / "bin/minio", "server", "--quiet", f"--address={HOST}:{port}", folder.inside / "data"]
        await supervisor.start("minio", folder.program(self._prefix, command, environment))
        if self._tls:  # MinIO cannot demand a client certificate, so a proxy in front of it does
            ca, cert, key = folder.put_credentials(self._tls)
            listen = f"OPENSSL-LISTEN:{self._home.port('minio-tls')},bind={HOST},reuseaddr,fork,nodelay,backlog=128"
            command = [self._prefix / "bin/socat", "-b262144", f"{listen},cafile={ca},cert={cert},key={key}"]
            await supervisor.start(
                "minio-tls", folder.program(self._prefix, [*command, f"TCP:{HOST}:{port},nodelay"], {})
            )

    async def require_ready(self) -> None:
        """MinIO takes requests while it is still loading its buckets' settings, and then forgets a change to them."""
        url = f"http://{HOST}:{self._home.port('minio')}/minio/health/cluster"
        async with aiohttp.request("GET", url) as response:
            response.raise_for_status()

    def create_bucket(self, settings: StorageSettings, keeps_versions: bool = False) -> None:
        from sda_common.storage.bucket import Bucket

        with closing(Bucket(settings)) as bucket:
            try:
                run_aside(bucket.check())
            except Misconfigured:
                run_aside(bucket.request("create_bucket"))
            if keeps_versions:
                run_aside(bucket.request("put_bucket_versioning", VersioningConfiguration={"Status": "Enabled"}))
