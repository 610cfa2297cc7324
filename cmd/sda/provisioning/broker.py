from collections.abc import Mapping

from pydantic import Field, SecretStr
from pydantic_settings import SettingsConfigDict
from tenacity import retry, retry_if_exception_message, stop_after_attempt, wait_random

from sda.provisioning import topology
from sda.provisioning.logins import LoginSettings
from sda_common import pipeline
from sda_common.broker.connection import BrokerSettings
from sda_common.broker.management import Management
from sda_common.errors import SettingError
from sda_common.settings import Settings
from sda_common.standalone import StandaloneSettings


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
    if link.url and StandaloneSettings.load(environment=environment).standalone:
        raise SettingError(link.variable("url"), "is set, but a standalone node has no link")
    passwords = LoginSettings.load(environment=environment).passwords("broker")
    users = {user["name"] for user in await management.request("users")}
    daemons = [daemon for daemon in pipeline.DAEMONS if daemon in passwords or f"sda_{daemon}" in users]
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
