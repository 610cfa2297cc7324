from contextlib import AbstractContextManager, nullcontext

import uvicorn

from api.application import ApiSettings, application
from api.logins import Logins
from api.node import Node
from sda_common.daemon.lifecycle import Daemon, run
from sda_common.daemon.sockets import listen
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.reports.diagnosis import DiagnosisSettings
from sda_common.storage.layout import InboxLayout

_SECONDS_TO_ASK_THE_PROVIDER = 60


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # they are the daemon's


def build(daemon: Daemon) -> None:
    settings, layout = daemon.load(ApiSettings), daemon.load(InboxLayout)
    node = Node(
        Database(daemon.load(DatabaseSettings), "api", patient=False),  # a request gets a 503 rather than a long wait
        daemon.broker,
        layout,
        daemon.load(DiagnosisSettings).patience,
        Logins(daemon.database, layout, daemon.environment),
        daemon.mode,
    )
    if directory := node.logins.directory:
        daemon.watch("directory", directory.check, directory.settings.cache_seconds)
    if node.logins.provider:
        daemon.watch("oidc", node.logins.provider.check, _SECONDS_TO_ASK_THE_PROVIDER)
    listener = listen(settings)
    config = uvicorn.Config(
        application(node, daemon.hindrances),
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        forwarded_allow_ips=settings.proxies,
    )
    daemon.keep_running(node.logins.record.keep_writing)
    daemon.keep_running(lambda: _Server(config).serve([listener]))


def main() -> None:
    run("api", build)


if __name__ == "__main__":
    main()
