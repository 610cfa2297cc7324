"""The local node's RabbitMQ. A second vhost is Central EGA's, behind a real federation link and shovel."""

import json
from pathlib import Path
from urllib.parse import urlencode

from sda.local.home import HOST, Credentials, Home
from sda.local.supervisor import Supervisor
from sda.provisioning import topology
from sda.provisioning.logins import DEFAULT_PREFIX
from sda.provisioning.topology import Definitions
from sda_common import pipeline

CENTRAL = "central"
LINK_USER = "fega"
TO_FEGA, FROM_FEGA, CENTRAL_EXCHANGE = "to_fega", "from_fega", "localega"
OWNER = "sda"

_USERS = {daemon: DEFAULT_PREFIX + daemon for daemon in pipeline.DAEMONS}
_EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}
_PLUGINS = "rabbitmq_federation, rabbitmq_federation_management, rabbitmq_management, rabbitmq_shovel"
# When a shovel loses its connection, RabbitMQ logs its whole state, which holds its URI with the password.
_MASKING_PASSWORDS = ("bash", "-c", r"""exec "$@" > >(exec sed -uE 's#(://[^:/]*:)[^@/]*@#\1***@#g') 2>&1""", "bash")
_ERLANG_OPTIONS = (
    "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} "
    "-syslog protocol {rfc3164,udp,[{ip,{127,0,0,1}}]} "  # it opens a socket at boot, though it is not used
    "+sbwt none +sbwtdcpu none +sbwtdio none"  # idle schedulers sleep rather than spin, and leave the cores to us
)


class RabbitMq:
    def __init__(self, home: Home, prefix: Path, tls: Credentials | None) -> None:
        self._home = home
        self._prefix = prefix
        self._tls = tls
        self._folder = home.server_folder("rabbitmq")
        if tls:
            ca, cert, key = self._folder.put_credentials(tls)
            self._tls_options = {"cacertfile": ca, "certfile": cert, "keyfile": key, "verify": "verify_peer"}

    def url(self, daemon: str | None = None) -> str:
        return self._url(_USERS[daemon] if daemon else OWNER, topology.VHOST)

    @property
    def central_url(self) -> str:
        return self._url(CENTRAL, CENTRAL)

    @property
    def link_url(self) -> str:
        """Central EGA's address, with certificates where the broker itself finds them."""
        return self._url(LINK_USER, CENTRAL) + (f"?{urlencode(self._tls_options, safe='/')}" if self._tls else "")

    @property
    def management_url(self) -> str:
        return f"{'https' if self._tls else 'http'}://{HOST}:{self._home.port('management')}"

    async def start(self, supervisor: Supervisor) -> None:
        folder, home = self._folder, self._home
        folder.put(".erlang.cookie", home.password("erlang"))
        environment = {
            "RABBITMQ_NODENAME": "sda@localhost",
            "RABBITMQ_DIST_PORT": str(home.port("erlang")),
            "RABBITMQ_CONFIG_FILE": str(folder.put("rabbitmq.conf", self._configuration())),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder.put("plugins", f"[{_PLUGINS}].")),
            "RABBITMQ_MNESIA_BASE": str(folder.inside / "data"),
            "RABBITMQ_LOG_BASE": str(folder.inside / "log"),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": _ERLANG_OPTIONS,
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(home.port("epmd")),
            "ERL_CRASH_DUMP_SECONDS": "0",
            "RUNNING_UNDER_SYSTEMD": "true",  # the script then becomes the server, so the process ID is the server's
        }
        # Left to itself, the broker would start an epmd that outlives it.
        await supervisor.start("epmd", folder.program(self._prefix, [self._prefix / "bin/epmd"], environment))
        server = self._prefix / "lib/rabbitmq/sbin/rabbitmq-server"
        await supervisor.start("rabbitmq", folder.program(self._prefix, [*_MASKING_PASSWORDS, server], environment))

    def _url(self, user: str, vhost: str) -> str:
        login = f"{user}:{self.password(user)}"
        return f"{'amqps' if self._tls else 'amqp'}://{login}@{HOST}:{self._home.port('rabbitmq')}/{vhost}"

    def _configuration(self) -> str:
        folder, address = self._folder, f"{HOST}:{self._home.port('rabbitmq')}"
        options: dict[str, object] = {
            "log.console": "true",
            "log.console.use_colors": "off",
            "log.file": "false",
            "listeners.tcp.1": address,
        }
        management: dict[str, object] = {"ip": HOST, "port": self._home.port("management")}
        if self._tls:
            management |= self._tls_options
            del options["listeners.tcp.1"]
            options |= {"listeners.tcp": "none", "listeners.ssl.1": address, "ssl_options.fail_if_no_peer_cert": "true"}
            options |= {f"ssl_options.{name}": value for name, value in self._tls_options.items()}
        options |= {f"management.{'ssl' if self._tls else 'tcp'}.{name}": value for name, value in management.items()}
        options["management_agent.disable_metrics_collector"] = "true"
        options["definitions.import_backend"] = "local_filesystem"
        options["definitions.local.path"] = folder.put("definitions.json", json.dumps(self.definitions()))
        return "".join(f"{name} = {value}\n" for name, value in options.items())

    def definitions(self) -> Definitions:
        return topology.merged(
            self.surroundings(),
            topology.shipped(),
            {} if self._home.memory.is_standalone else topology.link(self.link_url, TO_FEGA, CENTRAL_EXCHANGE),
            *(topology.daemon_user(daemon, name, self.password(name)) for daemon, name in _USERS.items()),
            *(topology.permissions(daemon, name) for daemon, name in _USERS.items()),
            {"permissions": [{"user": OWNER, "vhost": topology.VHOST, **_EVERYTHING}]},
        )

    def surroundings(self) -> Definitions:
        """What is there before a node is installed: the broker's administrator, and Central EGA."""
        return topology.merged(
            topology.user(OWNER, self.password(OWNER), "administrator"),
            _central_side(),
            *(topology.user(user, self.password(user)) for user in (CENTRAL, LINK_USER)),
            {"permissions": [{"user": user, "vhost": CENTRAL, **_EVERYTHING} for user in (CENTRAL, LINK_USER)]},
        )

    def password(self, user: str) -> str:
        return self._home.password(f"rabbitmq {user}")


def _central_side() -> Definitions:
    durable = {"vhost": CENTRAL, "durable": True, "auto_delete": False}
    quorum = {"x-queue-type": "quorum", "x-delivery-limit": -1}
    binding = {"source": CENTRAL_EXCHANGE, "routing_key": "#", "destination": FROM_FEGA, "destination_type": "queue"}
    return {
        "vhosts": [{"name": CENTRAL}],
        "exchanges": [{"name": CENTRAL_EXCHANGE, "type": "topic", "arguments": {}, **durable}],
        "queues": [{"name": name, "arguments": quorum, **durable} for name in (TO_FEGA, FROM_FEGA)],
        "bindings": [{"vhost": CENTRAL, "arguments": {}, **binding}],
    }
