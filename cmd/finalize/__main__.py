from finalize.backing_up import Backup
from finalize.finalizing import Finalizer
from sda_common.messaging.messages import Accession
from sda_common.runtime.daemon import Daemon, run
from sda_common.states import State
from sda_common.storage.layout import InboxLayout


def build(daemon: Daemon) -> None:
    backup, storages = None, []
    if second := daemon.storage_if_set("backup", writing=True):
        backup, storages = Backup(daemon.claims, daemon.storages), [daemon.storage("archive"), second]
    finalizer = Finalizer(daemon.database, InboxLayout.load(), backup)
    daemon.handle(Accession, finalizer.finalize, stage=State.VERIFIED, needs=storages)


def main() -> None:
    run("finalize", build)


if __name__ == "__main__":
    main()
