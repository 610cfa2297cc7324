from functools import partial

from notify.delivery import deliver_to_all
from notify.subscribers import NotifySettings
from sda_common.daemon.lifecycle import Daemon, run


def build(daemon: Daemon) -> None:
    settings = daemon.load(NotifySettings)
    daemon.lead(partial(deliver_to_all, daemon.database, settings, settings.read_subscribers()))


def main() -> None:
    run("notify", build)


if __name__ == "__main__":
    main()
