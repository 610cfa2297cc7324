from inbox.announcing import Announcer
from inbox.watching import Watcher, WatchSettings
from sda_common.runtime.daemon import Daemon, run
from sda_common.storage.layout import InboxLayout


def build(daemon: Daemon) -> None:
    inbox, settings = daemon.storage("inbox"), WatchSettings.load()
    announcer = Announcer(daemon.database, daemon.relay, InboxLayout.load())
    daemon.lead(lambda: Watcher(inbox, announcer, settings).run())


def main() -> None:
    run("inbox", build)


if __name__ == "__main__":
    main()
