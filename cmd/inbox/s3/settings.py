import ssl
from datetime import timedelta

from pydantic import Field, FilePath, field_validator
from pydantic_settings import SettingsConfigDict

from sda_common.daemon.sockets import ListenSettings
from sda_common.errors import SettingError
from sda_common.settings import is_private


class S3InboxSettings(ListenSettings):
    model_config = SettingsConfigDict(env_prefix="SDA_S3_INBOX_")

    url: str = Field(
        "",
        pattern=r"^(https?://[^/\s@?#]+/?)?$",
        description="Where uploaders reach it, as `https://HOST[:PORT]`. Without it there is no S3 inbox.",
    )
    port: int = Field(9000, ge=0, le=65535, description="The port.")
    tls_cert: FilePath | None = Field(None, description="Its certificate (PEM), unless TLS ends at a proxy in front.")
    tls_key: FilePath | None = Field(None, description="The certificate's key (PEM, no passphrase).")
    abandoned_days: float = Field(
        7, gt=0, le=3650, description="The parts of an upload are removed when none has come for this long."
    )

    @field_validator("url")
    @classmethod
    def _without_a_slash(cls, url: str) -> str:
        return url.removesuffix("/")

    @property
    def abandoned_after(self) -> timedelta:
        return timedelta(self.abandoned_days)

    def check(self) -> None:
        if self.url and not is_private(self.url):
            raise SettingError(self.variable("url"), "must be https://, except on loopback")
        self.tls_context()

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.tls_cert:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            raise SettingError(self.variable("tls_cert"), f"does not load with its key: {error}") from None
        return context
