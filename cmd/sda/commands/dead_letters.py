from typing import Annotated
from uuid import UUID

import typer

from sda.commands.options import Json, Limit, Offset, page_size

app = typer.Typer(name="dead-letters", help="Tasks that the node has given up.")

Letters = Annotated[list[UUID], typer.Argument(metavar="ID...", help="As `sda dead-letters list` shows them.")]


@app.command("list")
def list_letters(
    queue: Annotated[str | None, typer.Option(help="Only those from this queue.")] = None,
    settled: Annotated[
        bool, typer.Option("--settled", help="Those that have been replayed or closed instead.")
    ] = False,
    limit: Limit = None,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """List dead letters, newest first."""
    from sda import output, session
    from sda.views import pipeline_views
    from sda_common.reports import dead_letters

    limit = page_size(limit, json)
    found = session.with_database(
        lambda database: dead_letters.list_letters(database, queue, limit, offset, settled=settled)
    )
    output.report(found, json, pipeline_views.print_letters, page=(limit, offset))


@app.command()
def show(letter: Annotated[UUID, typer.Argument(metavar="ID")], json: Json = False) -> None:
    """Show a dead letter with its reason, remedy and whole body, and who has replayed or discarded it."""
    from sda import output, session
    from sda.views import pipeline_views
    from sda_common.reports import dead_letters

    output.report(
        session.with_database(lambda database: dead_letters.get(database, letter)), json, pipeline_views.print_letter
    )


@app.command()
def replay(letters: Letters, json: Json = False) -> None:
    """Try dead letters again, with all their attempts, and resume the files that they failed."""
    _settle("replay", letters, json)


@app.command()
def discard(letters: Letters, json: Json = False) -> None:
    """Take dead letters off the list. Their files stay as they are."""
    _settle("discard", letters, json)


def _settle(action: str, letters: list[UUID], json: bool) -> None:
    from sda import output, session
    from sda_common.actions import letter_actions
    from sda_common.database.connection import Database
    from sda_common.reports import dead_letters

    settle = letter_actions.replay if action == "replay" else letter_actions.discard

    async def settle_all(database: Database) -> list[dead_letters.LetterReport]:
        found = [await letter_actions.unsettled(database, letter) for letter in dict.fromkeys(letters)]
        return [await settle(database, letter.id, session.actor()) for letter in found]

    output.report(session.with_database(settle_all), json, lambda done: output.say(f"{action.title()}ed {len(done)}."))
