from functools import partial

from janitor.cleaning import Partials, prune
from janitor.measuring import exporting, measure
from janitor.redriving import Redriver
from janitor.rounds import Chore, JanitorSettings, do_rounds
from sda_common.operations.diagnosis import DiagnosisSettings
from sda_common.runtime.daemon import Daemon, run


def build(daemon: Daemon) -> None:
    settings = JanitorSettings.load()
    redriver = Redriver(daemon.database, daemon.broker, settings)
    chores: dict[str, Chore] = {
        "recover the broker": redriver.recover_broker,
        "resend vanished messages": redriver.resend_vanished,
        "drive forgotten files": redriver.drive_forgotten,
        "ask for overdue accessions": partial(redriver.ask_again, settings.ask_again),
        "remove orphaned partials": Partials(daemon.database, daemon.storage("archive")).remove_orphans,
        "measure": partial(measure, daemon.database, daemon.broker, DiagnosisSettings.load().patience),
        "prune": partial(prune, daemon.database, settings.retention),
    }

    async def work() -> None:
        with exporting():
            await do_rounds(chores, settings.interval_seconds)

    daemon.lead(work)


def main() -> None:
    run("janitor", build)


if __name__ == "__main__":
    main()
