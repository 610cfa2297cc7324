from pydantic import Field, FilePath
from pydantic_settings import SettingsConfigDict

from sda_common.daemon.sockets import ListenSettings


class SftpSettings(ListenSettings):
    model_config = SettingsConfigDict(env_prefix="SDA_SFTP_")

    host_key: FilePath | None = Field(None, description="The server's SSH private key. Without it there is no SFTP.")
    port: int = Field(2222, ge=0, le=65535, description="The port.")
    quota_gb: float | None = Field(None, gt=0, description="The most that one user's folder may hold.")
