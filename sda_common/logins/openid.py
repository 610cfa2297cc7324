"""The settings for OpenID Connect, and its provider if the node has one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import Field, SecretStr
from pydantic_settings import SettingsConfigDict

from sda_common.errors import SettingError
from sda_common.settings import TlsSettings, is_private
from sda_common.storage.layout import InboxLayout

if TYPE_CHECKING:
    from sda_common.logins.provider import Provider


class OpenIdSettings(TlsSettings):
    model_config = SettingsConfigDict(env_prefix="SDA_OIDC_")

    issuer: str = Field("", description="The provider's address. Without it there is no OpenID Connect.")
    name: str = Field("Life Science Login", description="What the login page calls the provider.")
    client_id: str = Field(
        "", description="The node's client there. Its redirect URI is the dashboard's `/oidc/login`."
    )
    client_secret: SecretStr | None = Field(None, description="That client's secret. Only the API needs it.")
    device_client_id: str = Field(
        "", description="A public client for the device flow of `sda login` and `sda-cli`, if it is another one."
    )

    @property
    def uses_tls(self) -> bool:
        return self.issuer.startswith("https:")

    def check(self) -> None:
        if self.issuer and not is_private(self.issuer):
            raise SettingError(self.variable("issuer"), "must be https://, except on loopback")
        if self.issuer and not self.client_id:
            raise SettingError(self.variable("client_id"), f"is needed with {self.variable('issuer')}")
        super().check()


@dataclass(frozen=True)
class CodeFlow:
    """The values that tie the provider's answer to the browser that asked."""

    redirect_uri: str
    state: str
    nonce: str
    code_verifier: str


def load_provider(environment: Mapping[str, str], layout: InboxLayout) -> "Provider | None":
    if not (settings := OpenIdSettings.load(environment=environment)).issuer:
        return None
    from sda_common.logins.provider import Provider  # its libraries cost time and memory that other nodes can spare

    return Provider(settings, layout)
