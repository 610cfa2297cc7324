from collector.scheduling import Scheduler
from sda_common.runtime.daemon import Daemon, run
from sda_common.sources import SourcesSettings
from sda_common.storage.layout import InboxLayout


def build(daemon: Daemon) -> None:
    inbox, settings = daemon.storage("inbox"), SourcesSettings.load()
    daemon.keep_running(Scheduler(daemon.database, inbox, InboxLayout.load(), settings, daemon.settings.lease).run)


def main() -> None:
    run("collector", build)


if __name__ == "__main__":
    main()
