import sys
from typing import TYPE_CHECKING, Annotated

import typer

from sda.commands.options import Json, Limit, Offset, Reference, page_size
from sda_common.errors import ERROR_CODES
from sda_common.states import State

if TYPE_CHECKING:
    from sda_common.operations.lookup import Filter

app = typer.Typer(name="files", help="Files and their history.")

InState = Annotated[State | None, typer.Option("--state", case_sensitive=False, help="Only files in this state.")]
OfUser = Annotated[str | None, typer.Option("--user", help="Only this user's files.")]
InPath = Annotated[str | None, typer.Option("--path", help="Only files whose inbox path holds this text.")]
WithError = Annotated[
    str | None, typer.Option("--error", autocompletion=lambda: ERROR_CODES, help="Only files with this error code.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")]
References = Annotated[
    list[str] | None,
    typer.Argument(metavar="[REF]...", help="Files. Or - to read the JSON of `sda files list` or `sda stuck`."),
]


@app.command("list")
def list_files(
    state: InState = None,
    user: OfUser = None,
    path: InPath = None,
    error: WithError = None,
    limit: Limit = None,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """List files, newest first."""
    from sda import output, session, views
    from sda_common.operations import lookup

    wanted, limit = _filter(state, user, path, error), page_size(limit, json)
    found = session.with_database(lambda database: lookup.list_files(database, wanted, limit, offset))
    output.report([lookup.FileView.of(file) for file in found], json, views.print_files, page=(limit, offset))


@app.command()
def show(reference: Reference, json: Json = False) -> None:
    """Show a file's state, its checksums, why it is stuck if it is, and a timeline of its events and messages."""
    from sda import output, session, views

    output.report(session.run(lambda node: node.report(reference)), json, views.print_file)


@app.command()
def retry(
    references: References = None,
    state: InState = None,
    user: OfUser = None,
    path: InPath = None,
    error: WithError = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Resume failed files, look at rejected ones again, and prompt the next step of those that wait."""
    _act("retry", references, _filter(state, user, path, error), dry_run, json)


@app.command()
def cancel(
    references: References = None,
    state: InState = None,
    user: OfUser = None,
    path: InPath = None,
    error: WithError = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Cancel files for good, and remove their bodies. Central EGA is not told.

    A ready file is cancelled only by its name or with --state ready, never from a pipe. It keeps its body for a grace
    period.
    """
    _act("cancel", references, _filter(state, user, path, error), dry_run, json)


def _filter(state: State | None, user: str | None, path: str | None, error: str | None) -> "Filter":
    from sda_common.operations.lookup import Filter

    return Filter(state=state, user=user, path=path, error_code=error)


def _act(action: str, references: list[str] | None, wanted: "Filter", dry_run: bool, json: bool) -> None:
    from sda import output, session, views
    from sda_common.database.files import CancelSettings
    from sda_common.operations import actions, lookup

    filtered = wanted != lookup.Filter()
    if references and filtered:
        raise typer.BadParameter("give either files or a filter, not both")
    if piped := references == ["-"] or not (references or filtered or sys.stdin.isatty()):
        references = _listed_in(sys.stdin.buffer.read())

    async def act(node: session.Session) -> list[actions.Outcome]:
        database = await node.database()
        if references is None:
            chosen = await actions.select(database, wanted)
        else:
            chosen = await actions.named(database, node.layout, references)
        if action == "retry":
            return await actions.retry(database, chosen, session.actor(), dry_run=dry_run)
        grace = CancelSettings.load().grace
        return await actions.cancel(database, chosen, session.actor(), grace, dry_run=dry_run, spare_ready=piped)

    output.report(session.run(act), json, views.print_outcomes)
    if action == "cancel" and filtered and not (wanted.state or json):
        output.say("Ready files are left out. They take --state ready.", "dim")


def _listed_in(data: bytes) -> list[str]:
    import json

    try:
        listed = json.loads(data)
        return [str(file["id"]) for file in (listed if isinstance(listed, list) else [listed]) if file["id"]]
    except (ValueError, TypeError, KeyError):
        raise typer.BadParameter(
            "name files, give a filter, or pipe in the output of `sda files list --json`"
        ) from None
