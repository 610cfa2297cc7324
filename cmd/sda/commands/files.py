from typing import Annotated

import typer

from sda.commands.options import Json, Reference
from sda_common.states import State

app = typer.Typer(name="files", help="Files and their history.")


@app.command("list")
def list_files(
    state: Annotated[State | None, typer.Option(help="Only files in this state.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's files.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="At most this many.")] = None,
    json: Json = False,
) -> None:
    """List files, newest first."""
    from sda import lookup, output, session, views

    async def read(node: session.Session) -> list[lookup.FileView]:
        return await lookup.list_files(await node.database(), state, user, limit)

    found = session.run(read)
    if json:
        output.print_json(found)
    else:
        views.print_files(found)


@app.command()
def show(reference: Reference, json: Json = False) -> None:
    """Show a file's state, its checksums, and a timeline of its events and messages."""
    from sda import lookup, output, session, views

    async def read(node: session.Session) -> tuple[lookup.FileView, list[lookup.Moment]]:
        database = await node.database()
        file = await lookup.find(database, node.layout, reference)
        return lookup.FileView.of(file), await lookup.timeline(database, file)

    file, timeline = session.run(read)
    if json:
        output.print_json(dict(file) | {"timeline": timeline})
    else:
        views.print_file(file, timeline)
