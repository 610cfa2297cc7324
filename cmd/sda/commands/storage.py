import os
import sys
from typing import Annotated

import typer

from sda.commands.options import Json, Yes

app = typer.Typer(name="storage", help="The node's volumes and buckets.")


@app.command("list")
def list_storages(json: Json = False) -> None:
    """List the storages with their roles, health, copies, bytes and room."""
    from sda import output, session
    from sda.views import storage_views
    from sda_common.reports import storages

    output.report(session.with_database(storages.list_storages), json, storage_views.print_storages)


@app.command()
def move(
    source: Annotated[str, typer.Option("--from", metavar="STORAGE", help="The archive or backup to empty.")],
    target: Annotated[str, typer.Option("--to", metavar="STORAGE", help="Another of the same role.")],
    json: Json = False,
) -> None:
    """Empty one storage into another while the node runs. From now on the first takes no new copies.

    The janitor removes each copy once it has read the new one back, and goes on if this command is interrupted. Waits
    for the end, and exits with 1 if anything is left.
    """
    from sda import output, session
    from sda.archive import storage_move
    from sda.views import storage_views
    from sda_common.database.connection import Database
    from sda_common.errors import printable

    def warn(reason: str) -> None:
        print(f"Waiting: {printable(reason)}", file=sys.stderr)

    async def run(database: Database) -> storage_move.Result:
        job = storage_move.Move(database, source, target)
        await job.begin(session.actor())
        with output.long_progress("Moving") as show:
            return await job.wait(show, warn)

    result = session.with_database(run)
    output.report(result, json, storage_views.print_move)
    raise typer.Exit(1 if result.left or result.undeleted else 0)


@app.command()
def reopen(
    name: Annotated[str, typer.Argument(metavar="STORAGE", help="A storage that a move has closed.")],
    json: Json = False,
) -> None:
    """Stop a move, and let its source take new copies again. What has been moved stays where it is."""
    from sda import output, session
    from sda.archive import storage_move

    session.with_database(lambda database: storage_move.reopen(database, name, session.actor()))
    output.report({"name": name}, json, lambda _: output.say(f"The {name} takes new copies again."))


@app.command()
def prepare(json: Json = False) -> None:
    """Give each new storage its identity, and check that every other one is the node's own. Safe to run again.

    A storage that lacks its identity or has another's is refused, and is left untouched.
    """
    from sda import output, session
    from sda.provisioning import storage
    from sda_common.settings import refuse_unknown_settings

    refuse_unknown_settings()
    marked = session.with_database(lambda database: storage.prepare(database, os.environ))
    done = f"Marked the {' and the '.join(marked)}." if marked else "Every storage is ready."
    output.report({"marked": marked}, json, lambda _: output.say(done))


@app.command()
def replace(
    name: Annotated[
        str, typer.Argument(metavar="STORAGE", help="The storage that is lost, such as archive or backup-2.")
    ],
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Give up a storage that is lost, and use what is now at its location instead.

    The copies that the new one lacks are recorded as missing, and the janitor makes them again from the other copies.
    """
    from sda import output, session
    from sda.provisioning import storage
    from sda_common.storage.names import names_in
    from sda_common.storage.settings import settings_of

    if name not in names_in():
        raise typer.BadParameter(f"must be one whose location is set: {', '.join(names_in())}", param_hint="STORAGE")
    location = settings_of(name, os.environ).location
    output.confirm(f"Give up the old {name} for good, and use {location} in its place?", yes)
    lacking = session.with_database(lambda database: storage.replace(database, os.environ, name, session.actor()))
    done = f"{location} is now the {name}. It lacks {lacking:,} of the files that the database knows there."
    output.report({"name": name, "location": location, "lacking": lacking}, json, lambda _: output.say(done))
