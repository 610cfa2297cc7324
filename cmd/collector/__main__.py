from collector.scheduler import Scheduler
from sda_common.daemon.lifecycle import Daemon, run
from sda_common.sources import SourcesSettings
from sda_common.storage.layout import InboxLayout


def build(daemon: Daemon) -> None:
    inbox, settings = daemon.storage("inbox"), daemon.load(SourcesSettings)
    daemon.keep_running(Scheduler(daemon.database, inbox, daemon.load(InboxLayout), settings, daemon.pool).run)


def main() -> None:
    run("collector", build)


if __name__ == "__main__":
    main()
