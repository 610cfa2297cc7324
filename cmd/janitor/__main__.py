from functools import partial

from janitor.canary import Canary
from janitor.catalogs import Cataloguer
from janitor.fixity import Fixity
from janitor.fixity_schedule import Budget, FixitySettings, Schedule
from janitor.leftovers import Partials, add_up_tallies, delete_spare_copies, prune
from janitor.metrics import exporting, measure
from janitor.overdue import ask_again
from janitor.rounds import Chore, JanitorSettings, do_rounds
from janitor.stamps import Stamper
from sda_common import pipeline
from sda_common.daemon.lifecycle import Daemon, run
from sda_common.preservation import checks
from sda_common.reports.diagnosis import DiagnosisSettings


def build(daemon: Daemon) -> None:
    settings = daemon.load(JanitorSettings)
    chores: dict[str, Chore] = {
        "recover the broker": Canary(daemon.database, daemon.broker, settings.redrive).recover_broker,
        "ask for overdue accessions": partial(ask_again, daemon.database, settings.ask_again),
        "measure": partial(measure, daemon.database, daemon.broker, daemon.load(DiagnosisSettings).patience),
        "prune": partial(prune, daemon.database, settings.retention),
        "add up the tallies": partial(add_up_tallies, daemon.database),
        **_preservation(daemon, settings),
    }

    async def work() -> None:
        with exporting():
            await do_rounds(chores, settings.interval_seconds)

    daemon.lead(work)


def _preservation(daemon: Daemon, settings: JanitorSettings) -> dict[str, Chore]:
    database, storages, limits = daemon.database, daemon.storages, daemon.load(FixitySettings)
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
        chores["write the catalog"] = Cataloguer(storages, settings, daemon.pool.tell_due).write_if_due

    async def require_storages() -> None:
        for name in with_copies:
            await storages.check(name)

    scheduled = checks.Check(Fixity(storages, with_copies, Budget(limits.mb_per_second * 1e6)).check, require_storages)
    chores["check fixity"] = Schedule(daemon.pool, database, scheduled, limits.interval, bool(backup)).check_what_is_due
    wanted = checks.Check(Fixity(storages, with_copies).check, require_storages)
    daemon.handle(pipeline.CHECK, wanted, needs=[storages[name] for name in with_copies], **checks.AT_ONCE)
    return chores


def main() -> None:
    run("janitor", build)


if __name__ == "__main__":
    main()
