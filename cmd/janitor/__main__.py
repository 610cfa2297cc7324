from functools import partial

from janitor.canary import Canary
from janitor.cataloguing import Cataloguer
from janitor.cleaning import Partials, add_up_tallies, delete_spare_copies, prune
from janitor.fixity import Fixity
from janitor.fixity_schedule import Budget, FixitySettings, Schedule
from janitor.measuring import exporting, measure
from janitor.redriving import Redriver
from janitor.rounds import Chore, JanitorSettings, do_rounds
from janitor.stamping import Stamper
from sda_common.operations.diagnosis import DiagnosisSettings
from sda_common.runtime.checks import Checks
from sda_common.runtime.daemon import Daemon, run

_WANTED_CHECKS_AT_ONCE = 2


def build(daemon: Daemon) -> None:
    settings = JanitorSettings.load()
    redriver = Redriver(daemon.database, daemon.broker, settings)
    chores: dict[str, Chore] = {
        "recover the broker": Canary(daemon.database, daemon.broker, redriver, settings.redrive).recover_broker,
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
    database, storages, limits = daemon.database, daemon.storages, FixitySettings.load()
    chores: dict[str, Chore] = {
        "stamp the archive": Stamper(storages).stamp_if_changed,
        "remove orphaned partials": Partials(database, daemon.storage("archive")).remove_orphans,
    }
    if backup := daemon.storage_if_set("backup"):
        chores["remove the backup's orphaned partials"] = Partials(database, backup).remove_orphans
    with_copies = storages.names
    for name in with_copies:
        # The second kind takes reading a whole body for each, which must not hold up the first.
        chores[f"delete unwanted copies from the {name}"] = partial(
            delete_spare_copies, storages, name, protected=False
        )
        chores[f"delete replaced copies from the {name}"] = partial(delete_spare_copies, storages, name, protected=True)
    if daemon.storage_if_set("catalog"):
        chores["write the catalog"] = Cataloguer(storages, settings).write_if_due

    async def require_storages() -> None:
        for name in with_copies:
            await storages.check(name)

    checks = partial(Checks, database, daemon.claims, require_storages)
    scheduled = checks(Fixity(storages, with_copies, Budget(limits.mb_per_second * 1e6)).check)
    chores["check fixity"] = Schedule(scheduled, limits.interval, bool(backup)).check_what_is_due
    for _ in range(_WANTED_CHECKS_AT_ONCE):
        daemon.keep_running(partial(checks(Fixity(storages, with_copies).check).serve, "janitor"))
    return chores


def main() -> None:
    run("janitor", build)


if __name__ == "__main__":
    main()
