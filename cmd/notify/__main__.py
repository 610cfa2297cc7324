from functools import partial

from notify.delivering import deliver_to_all
from notify.subscribers import NotifySettings
from sda_common.runtime.daemon import Daemon, run


def build(daemon: Daemon) -> None:
    settings = NotifySettings.load()
    daemon.lead(partial(deliver_to_all, daemon.database, settings, settings.read_subscribers()))


def main() -> None:
    run("notify", build)


if __name__ == "__main__":
    main()
