from pydantic import Field, FilePath
from pydantic_settings import SettingsConfigDict

from sda_common.daemon.sockets import ListenSettings


class SftpSettings(ListenSettings):
    model_config = SettingsConfigDict(env_prefix="SDA_SFTP_")

    host_key: FilePath | None = Field(None, description="The server's SSH private key. Without it there is no SFTP.")
    port: int = Field(2222, ge=0, le=65535, description="The port.")
    address: str = Field(
        "",
        pattern=r"^([\w.-]+|\[[0-9a-fA-F:]+\])?(:\d{1,5})?$",
        description="The `HOST:PORT` that uploaders are shown. By default what it listens on, if that is one.",
    )
    quota_gb: float | None = Field(
        None, gt=0, description="The most that one user's folder may hold. It holds for the S3 inbox too."
    )

    @property
    def quota_bytes(self) -> int | None:
        return int(self.quota_gb * 1e9) if self.quota_gb else None
