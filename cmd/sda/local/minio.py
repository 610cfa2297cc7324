"""The local node's S3 server."""

from pathlib import Path

from sda.local.certificates import Credentials
from sda.local.home import HOST, Home
from sda.local.supervisor import Supervisor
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
        return {
            "LOCATION": f"s3://{bucket}",
            "S3_ENDPOINT": f"{'https' if self._tls else 'http'}://{HOST}:{self._home.port('minio')}",
            "S3_ACCESS_KEY": _USER,
            "S3_SECRET_KEY": self._home.password("minio"),
        }

    async def start(self, supervisor: Supervisor) -> None:
        folder = self._folder
        if self._tls:
            folder.put("tls/public.crt", self._tls.cert)
            folder.put("tls/private.key", self._tls.key)
        options = [
            f"--address={HOST}:{self._home.port('minio')}",
            f"--certs-dir={folder.inside / ('tls' if self._tls else 'no-tls')}",
            "--quiet",  # the banner shows the password
        ]
        environment = {
            "MINIO_ROOT_USER": _USER,
            "MINIO_ROOT_PASSWORD": self._home.password("minio"),
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        command = [self._prefix / "bin/minio", "server", *options, folder.inside / "data"]
        await supervisor.start("minio", folder.program(self._prefix, command, environment))

    async def create_bucket(self, settings: StorageSettings) -> None:
        from sda_common.storage.bucket import Bucket

        bucket = Bucket(settings)
        try:
            await bucket.check()
        except Misconfigured:
            await bucket.request("create_bucket")
        finally:
            await bucket.close()
