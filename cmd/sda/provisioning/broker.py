"""Setting up a node's vhost, users and link in RabbitMQ."""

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
    management = Management(BrokerSettings.load(environment=environment))
    link, logins = LinkSettings.load(environment=environment), LoginSettings.load(environment=environment)
    if link.url and StandaloneSettings.load(environment=environment).standalone:
        raise SettingError(link.variable("url"), "is set, but a standalone node has no link")
    passwords = logins.passwords("broker")
    users = await _own_users(management, logins, passwords)
    definitions = topology.merged(
        topology.shipped(),
        *(topology.daemon_user(daemon, users[daemon], password) for daemon, password in passwords.items()),
        *(topology.permissions(daemon, name) for daemon, name in users.items()),
        topology.link(link.url.get_secret_value(), link.queue, link.exchange, management.vhost) if link.url else {},
    )
    definitions = topology.moved_to(management.vhost, definitions)
    if management.vhost not in {vhost["name"] for vhost in await management.request("vhosts")}:
        await management.request("vhosts/{vhost}", {}, "PUT")  # unlike an import, this gives us rights to it
    await management.request("definitions", definitions)
    return {kind: len(items) for kind, items in definitions.items()}


async def _own_users(management: Management, logins: LoginSettings, passwords: Mapping[str, str]) -> dict[str, str]:
    """The users that exist or are to be made, by daemon. A user with rights only in other vhosts is another node's."""
    vhosts_of: dict[str, set[str]] = {user["name"]: set() for user in await management.request("users")}
    for permission in await management.request("permissions"):
        vhosts_of.setdefault(permission["user"], set()).add(permission["vhost"])
    _refuse_the_vhost_of_another_node(management.vhost, vhosts_of, logins.broker_user("interceptor"))

    own = {}
    for daemon in pipeline.DAEMONS:
        name = logins.broker_user(daemon)
        is_anothers = bool(vhosts_of.get(name)) and management.vhost not in vhosts_of[name]
        if is_anothers and daemon in passwords:
            raise SettingError(
                logins.variable("logins_prefix"),
                f"the user {name} belongs to the node in the vhost {min(vhosts_of[name])}. Give this node another "
                "prefix, which in the chart is logins.prefix",
            )
        if daemon in passwords or (name in vhosts_of and not is_anothers):
            own[daemon] = name
    return own


def _refuse_the_vhost_of_another_node(vhost: str, vhosts_of: Mapping[str, set[str]], our_interceptor: str) -> None:
    """Two nodes in one vhost would take each other's messages from Central EGA."""
    interceptors = [name for name, vhosts in vhosts_of.items() if name.endswith("interceptor") and vhost in vhosts]
    if interceptors and our_interceptor not in interceptors:
        raise SettingError(
            "SDA_BROKER_URL",
            f"the vhost {vhost} belongs to the node of the user {interceptors[0]}. Give this node another vhost. "
            "If that user is this node's, set SDA_LOGINS_PREFIX to its prefix, or delete the users with the old prefix",
        )
