from finalize.accession import Finalizer
from finalize.backup import Backup
from sda_common import pipeline
from sda_common.daemon.lifecycle import Daemon, run
from sda_common.preservation.placement import Placement


def build(daemon: Daemon) -> None:
    backups = daemon.storages_of("backup", writing=True)
    storages = [*daemon.storages_of("archive"), *backups] if backups else []
    daemon.handle(pipeline.ACCESSION, Finalizer(daemon.database, has_backup=bool(backups)).finalize)
    daemon.handle(pipeline.BACKUP, Backup(Placement(daemon.storages)).back_up, needs=storages)


def main() -> None:
    run("finalize", build)


if __name__ == "__main__":
    main()
