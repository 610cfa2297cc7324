from functools import partial

from janitor.cataloguing import Cataloguer
from janitor.cleaning import Partials, add_up_tallies, prune, remove_spare_backups
from janitor.fixity import Budget, Fixity, FixitySettings, Schedule
from janitor.measuring import exporting, measure
from janitor.redriving import Redriver
from janitor.rounds import Chore, JanitorSettings, do_rounds
from sda_common.operations.diagnosis import DiagnosisSettings
from sda_common.runtime.checks import Checks
from sda_common.runtime.daemon import Daemon, run

_WANTED_CHECKS_AT_ONCE = 2


def build(daemon: Daemon) -> None:
    settings = JanitorSettings.load()
    redriver = Redriver(daemon.database, daemon.broker, settings)
    chores: dict[str, Chore] = {
        "recover the broker": redriver.recover_broker,
        "resend vanished messages": redriver.resend_vanished,
        "drive forgotten files": redriver.drive_forgotten,
        "ask for overdue accessions": partial(redriver.ask_again, settings.ask_again),
        "measure": partial(measure, daemon.database, daemon.broker, DiagnosisSettings.load().patience),
        "prune": partial(prune, daemon.database, settings.retention),
        "add up the tallies": partial(add_up_tallies, daemon.database),
        **_preservation(daemon, settings),
    }

    async def work() -> None:
        with exporting():
            await do_rounds(chores, settings.interval_seconds)

    daemon.lead(work)


def _preservation(daemon: Daemon, settings: JanitorSettings) -> dict[str, Chore]:
    database, limits = daemon.database, FixitySettings.load()
    storages = {"archive": daemon.storage("archive")}
    chores: dict[str, Chore] = {"remove orphaned partials": Partials(database, storages["archive"]).remove_orphans}
    if backup := daemon.storage_if_set("backup"):
        storages["backup"] = backup
        chores["remove the backup's orphaned partials"] = Partials(database, backup).remove_orphans
        chores["remove spare backups"] = partial(remove_spare_backups, database, backup)
    if catalogs := daemon.storage_if_set("catalog"):
        chores["write the catalog"] = Cataloguer(database, catalogs, settings).write_if_due

    checks = partial(Checks, database, daemon.claims, list(storages.values()))
    scheduled = checks(Fixity(storages, Budget(limits.mb_per_second * 1e6)).check)
    chores["check fixity"] = Schedule(scheduled, limits.interval, bool(backup)).check_what_is_due
    for _ in range(_WANTED_CHECKS_AT_ONCE):
        daemon.keep_running(partial(checks(Fixity(storages).check).serve, "janitor"))
    return chores


def main() -> None:
    run("janitor", build)


if __name__ == "__main__":
    main()
