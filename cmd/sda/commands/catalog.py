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
    from sda.writing import replacing
    from sda_common.operations import catalog

    async def write(node: session.Session) -> tuple[str, catalog.Summary]:
        if not out:
            return await catalog.store(await node.database(), node.storage("catalog"))
        with replacing(out) as file:
            return str(out), await catalog.write(await node.database(), file)

    name, summary = session.run(write)
    done = f"Wrote {summary.files:,} files and {summary.datasets:,} datasets to {name}."
    output.report(dict(summary) | {"name": name}, json, lambda _: output.say(done))


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A catalog.")], json: Json = False
) -> None:
    """Set up an empty database from a catalog, whole or not at all. Stop the daemons first."""
    from sda import output, restoring, session
    from sda_common.database.files import CancelSettings

    grace = CancelSettings.load().grace
    summary = session.run(lambda node: restoring.restore(node.any_database, file, session.actor(), grace))
    counts = f"{summary.files:,} files and {summary.datasets:,} datasets"
    output.report(
        summary, json, lambda _: output.say(f"Restored {counts}, as of {summary.taken_at:%Y-%m-%d %H:%M} UTC.")
    )
