from functools import partial

from janitor.canary import Canary
from janitor.catalog_erasures import CatalogEraser
from janitor.catalogs import Cataloguer
from janitor.fixity import Fixity
from janitor.fixity_schedule import Budget, FixitySettings, Schedule
from janitor.leftovers import Partials, add_up_tallies, delete_spare_copies, prune
from janitor.metrics import exporting, measure
from janitor.move import Mover
from janitor.overdue import ask_again
from janitor.rounds import Chore, JanitorSettings, do_rounds
from janitor.stamps import Stamper
from janitor.storage_survey import describe_storages
from sda_common import pipeline
from sda_common.daemon.lifecycle import Daemon, run
from sda_common.preservation import checks
from sda_common.preservation.moves import keep_moves_going
from sda_common.preservation.placement import Placement
from sda_common.reports.diagnosis import DiagnosisSettings
from sda_common.storage.names import WITH_COPIES

_MOVES_AT_ONCE = 2


def build(daemon: Daemon) -> None:
    settings = daemon.load(JanitorSettings)
    chores = chores_of(daemon, settings)

    async def work() -> None:
        with exporting():
            await do_rounds(chores, settings.interval_seconds)

    daemon.lead(work)


def chores_of(daemon: Daemon, settings: JanitorSettings) -> dict[str, Chore]:
    for_central: dict[str, Chore] = {
        "recover the broker": Canary(daemon.database, daemon.broker, settings.redrive).recover_broker,
        "ask for overdue accessions": partial(ask_again, daemon.database, settings.ask_again),
    }
    return {
        **({} if daemon.mode.standalone else for_central),
        "measure": partial(measure, daemon.database, daemon.broker, daemon.load(DiagnosisSettings).patience),
        "prune": partial(prune, daemon.database, settings.retention),
        "add up the tallies": partial(add_up_tallies, daemon.database),
        **_for_copies(daemon),
        **_for_catalogs(daemon, settings),
    }


def _for_copies(daemon: Daemon) -> dict[str, Chore]:
    storages, limits = daemon.storages, daemon.load(FixitySettings)
    archives, backups = daemon.storages_of("archive"), daemon.storages_of("backup")
    placement, require_storages = Placement(storages), partial(checks.require_one_of_each, storages, *WITH_COPIES)

    wanted = checks.Check(Fixity(placement).check, require_storages)
    daemon.handle(pipeline.CHECK, wanted, needs=[*archives, *backups], **checks.AT_ONCE)
    daemon.handle(pipeline.MOVE, Mover(placement).move, large=_MOVES_AT_ONCE)

    scheduled = checks.Check(Fixity(placement, Budget(limits.mb_per_second * 1e6)).check, require_storages)
    chores: dict[str, Chore] = {
        "check fixity": Schedule(daemon.pool, storages, scheduled, limits.interval).check_what_is_due,
        "keep moves going": partial(keep_moves_going, daemon.database),
        "describe the storages": partial(describe_storages, storages),
    }
    for name in storages.writable("archive"):
        chores[f"stamp the {name}"] = Stamper(storages, name).stamp_if_changed
    for name in storages.writable(*WITH_COPIES):
        whose = "" if name == "archive" else f"the {name}'s "
        chores[f"remove {whose}orphaned partials"] = Partials(daemon.database, storages[name]).remove_orphans
        # The second kind takes reading a whole body for each, which must not hold up the first.
        spare = partial(delete_spare_copies, storages, name)
        chores[f"delete unwanted copies from the {name}"] = partial(spare, protected=False)
        chores[f"delete replaced copies from the {name}"] = partial(spare, protected=True)
    return chores


def _for_catalogs(daemon: Daemon, settings: JanitorSettings) -> dict[str, Chore]:
    if not daemon.storages.is_set("catalog"):
        return {}
    daemon.storage("catalog")
    cataloguer = Cataloguer(daemon.storages, settings, daemon.pool.tell_due)
    return {
        "write the catalog": cataloguer.write_if_due,
        "erase from the catalogs": CatalogEraser(daemon.storages, cataloguer.writing).erase,
    }


def main() -> None:
    run("janitor", build)


if __name__ == "__main__":
    main()
