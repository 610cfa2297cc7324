"""Who is told of what, and the settings for telling them."""

import base64
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    HttpUrl,
    SecretStr,
    model_validator,
)
from pydantic_settings import SettingsConfigDict

from sda_common.documents import read_document
from sda_common.settings import Settings, TlsSettings, read_secret

Address = Annotated[str, Field(pattern=r"^[^@\s,<>]+@[^@\s,<>]+$")]
Outcome = Annotated[Literal["ready", "rejected", "failed"], BeforeValidator(lambda name: str(name).lower())]
_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class Subscriber(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    outcomes: Annotated[list[Outcome], _OneOrMore] = ["ready", "rejected", "failed"]
    user: str | None = None
    email: Annotated[list[Address], _OneOrMore] = []
    webhook: HttpUrl | None = None
    secret_file: FilePath | None = None

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if bool(self.email) == bool(self.webhook):
            raise ValueError("needs either email or webhook")
        if self.webhook and len(self.secret) < 16:
            raise ValueError("needs a secret_file of at least 16 bytes, to sign the webhook with")
        return self

    @property
    def secret(self) -> bytes:
        """The key to sign with. Standard Webhooks writes it as `whsec_` and Base64."""
        text = read_secret(self.secret_file) if self.secret_file else ""
        return base64.b64decode(f"{text.removeprefix('whsec_')}==") if text.startswith("whsec_") else text.encode()


class _Document(BaseModel):
    model_config = ConfigDict(extra="forbid")

    subscribers: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Subscriber] | None
    """Required, so that an emptied file does not drop every subscriber's queue."""


class NotifySettings(Settings):
    model_config = SettingsConfigDict(env_prefix="SDA_NOTIFY_")

    subscribers_file: FilePath | None = Field(None, description="The YAML file that lists the subscribers.")
    gather_seconds: float = Field(60, gt=0, description="How long outcomes must have paused before an e-mail is sent.")
    retry_seconds: float = Field(
        5,
        gt=0,
        description="The first wait after a failure. It doubles up to 64 times that while the receiver is away.",
    )
    give_up_hours: float = Field(72, gt=0, le=10**5, description="How long a notification is tried.")

    def read_subscribers(self) -> dict[str, Subscriber]:
        path, setting = self.subscribers_file, self.variable("subscribers_file")
        subscribers = (read_document(_Document, path, setting).subscribers if path else None) or {}
        if any(each.email for each in subscribers.values()):
            SmtpSettings.load()
        return subscribers


class SmtpSettings(TlsSettings):
    model_config = SettingsConfigDict(env_prefix="SDA_SMTP_")

    host: str = Field(description="The mail server.")
    port: int = Field(587, ge=1, le=65535, description="Its port.")
    security: Literal["starttls", "tls", "none"] = Field("starttls", description="`starttls`, `tls` or `none`.")
    sender: Address = Field(description="The address that e-mails come from.")
    user: str | None = Field(None, description="The login, if the server wants one.")
    password: SecretStr = Field(SecretStr(""), description="Its password.")

    @property
    def uses_tls(self) -> bool:
        return self.security != "none"
