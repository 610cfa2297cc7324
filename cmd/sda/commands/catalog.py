from pathlib import Path
from typing import Annotated

import typer

from sda.commands.options import Json

app = typer.Typer(name="catalog", help="What it takes to read the archive without this database.")


@app.command()
def backup(
    out: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="A file, instead of SDA_CATALOG_LOCATION.")
    ] = None,
    json: Json = False,
) -> None:
    """Write every header, still encrypted, with the checksums, accession IDs and datasets."""
    from sda import output, session
    from sda.output_file import whole_file
    from sda_common.preservation import catalog

    async def write(node: session.Session) -> tuple[str, catalog.Summary]:
        database = await node.database()
        if not out:
            await node.storage("catalog")
            return await catalog.store(node.storages)
        # The catalog that is there may hold headers that an older database, or an empty one, does not have.
        await node.compare_stamps()
        knows_all = await database.fetchval("SELECT EXISTS (TABLE headers) AND NOT database_is_older()")
        with whole_file(out, overwrite=knows_all) as file:
            return str(out), await catalog.write(database, file)

    name, summary = session.run(write)
    done = f"Wrote {summary.files:,} files and {summary.datasets:,} datasets to {name}."
    output.report(dict(summary) | {"name": name}, json, lambda _: output.say(done))


@app.command()
def restore(
    file: Annotated[
        Path | None,
        typer.Argument(exists=True, dir_okay=False, help="A catalog. By default the newest in SDA_CATALOG_LOCATION."),
    ] = None,
    json: Json = False,
) -> None:
    """Merge a catalog into a database that is empty or older, whole or not at all.

    Whatever the database knows better stays as it is. Exits with 1 if a file conflicts, or if there is a newer catalog.
    """
    from sda import output, session
    from sda.archive import catalog_merge
    from sda.views import archive_views

    result = session.run(lambda node: catalog_merge.restore(node.any_database, node.environment, file, session.actor()))
    output.report(result, json, archive_views.print_restoration)
    raise typer.Exit(1 if result.conflicts or result.unfinished else 0)
