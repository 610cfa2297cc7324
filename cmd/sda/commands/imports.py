from enum import StrEnum
from typing import Annotated

import typer

from sda.commands.options import DryRun, Json


class System(StrEnum):
    NEIC = "neic"
    LOCALEGA = "localega"


def import_(
    system: Annotated[System, typer.Argument(metavar="SYSTEM", case_sensitive=False, help="Whose archive it is.")],
    url: Annotated[
        str,
        typer.Option(
            "--from",
            metavar="DATABASE_URL",
            help="Its database, as `postgresql://USER@HOST/DATABASE`. The password may be in PGPASSWORD.",
        ),
    ],
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Take over another system's files and datasets, with their bodies where they lie. Needs its private key.

    Its archive must be one of the node's storages. Its database is only read, and a second run adds only what is new.
    Exits with 1 if anything is wrong, after it has imported all the rest.
    """
    from sda import output, session
    from sda.imports import localega, neic
    from sda.imports.old_system import OldSystem
    from sda.imports.report import Report, Summary
    from sda.imports.run import Import
    from sda.views import import_views

    old: OldSystem = neic if system == System.NEIC else localega
    summary = Summary(system=old.NAME, dry_run=dry_run)
    printer = import_views.AsJson() if json else import_views.AsText()
    with output.long_progress("Importing") as show:
        session.run(lambda node: Import(node, old, Report(summary, printer.finding), show).run(url, session.actor()))
    printer.summary(summary)
    raise typer.Exit(1 if summary.problems else 0)
