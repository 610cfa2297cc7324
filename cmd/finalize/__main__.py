from finalize.finalizing import Finalizer
from sda_common.messaging.messages import Accession
from sda_common.runtime.daemon import Daemon, run
from sda_common.states import State
from sda_common.storage.layout import InboxLayout


def build(daemon: Daemon) -> None:
    daemon.handle(Accession, Finalizer(daemon.database, InboxLayout.load()).finalize, stage=State.VERIFIED)


def main() -> None:
    run("finalize", build)


if __name__ == "__main__":
    main()
