import typer

from sda.commands.options import Json


def audit(json: Json = False) -> None:
    """Compare the database with each archive and backup, both ways, by name and size. Exits with 1 on a mismatch."""
    from sda import output, session
    from sda.archive import mismatches
    from sda.views import archive_views
    from sda_common.storage.names import WITH_COPIES, names_in

    async def compare(node: session.Session) -> list[mismatches.Mismatch]:
        database, names = await node.database(), names_in(node.environment, *WITH_COPIES) or ["archive"]
        return [each for name in names for each in await mismatches.audit(database, name, await node.storage(name))]

    found = session.run(compare)
    output.report(found, json, archive_views.print_mismatches)
    raise typer.Exit(1 if found else 0)
