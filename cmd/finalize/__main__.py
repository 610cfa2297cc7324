from finalize.accession import Finalizer
from finalize.backup import Backup
from sda_common import pipeline
from sda_common.daemon.lifecycle import Daemon, run


def build(daemon: Daemon) -> None:
    backup = daemon.storage_if_set("backup", writing=True)
    storages = [daemon.storage("archive"), backup] if backup else []
    daemon.handle(pipeline.ACCESSION, Finalizer(daemon.database, has_backup=bool(backup)).finalize)
    daemon.handle(pipeline.BACKUP, Backup(daemon.storages).back_up, needs=storages)


def main() -> None:
    run("finalize", build)


if __name__ == "__main__":
    main()
