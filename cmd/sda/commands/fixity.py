from typing import Annotated

import typer

from sda.commands.options import Json, Limit, Offset, page_size

app = typer.Typer(name="fixity", help="Whether the stored copies are still what was archived.")


@app.command()
def check(
    reference: Annotated[str | None, typer.Argument(metavar="[REF]", help="One file.")] = None,
    dataset: Annotated[str | None, typer.Option(metavar="ID", help="A dataset's files.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every file that has an accession ID.")] = False,
    deep: Annotated[bool, typer.Option("--deep", help="Then have verify decrypt each file again.")] = False,
    json: Json = False,
) -> None:
    """Have the janitor read every copy now, at full speed, and repair what it can.

    Waits for the end. Exits with 1 if damage remains, and with 2 if a file could not be checked.
    """
    from sda import output, session
    from sda.archive import fixity_check
    from sda.views import archive_views
    from sda_common.actions import action_log
    from sda_common.errors import SdaError
    from sda_common.reports import datasets, lookup

    if (reference is not None) + (dataset is not None) + everything != 1:
        raise typer.BadParameter("give one of REF, --dataset and --all")

    async def run(node: session.Session) -> fixity_check.Result:
        database = await node.database()
        file = None if reference is None else await lookup.find(database, node.layout, reference)
        if file and not file.is_preserved:
            raise SdaError(f"The file is {file.state}. Only files that have an accession ID and a body are checked.")
        file_id, dataset_id = (
            file.id if file else None,
            None if dataset is None else (await datasets.get(database, dataset)).id,
        )
        await database.run(
            lambda sql: action_log.record(sql, session.actor(), "check fixity", file_id or dataset_id or "all")
        )
        with output.progress("Checking") as show:
            return await fixity_check.Check(database, file_id, dataset_id, deep).run(show)

    result = session.run(run)
    output.report(result, json, archive_views.print_check)
    raise typer.Exit(1 if result.damaged else 2 if result.unchecked else 0)


@app.command()
def damaged(limit: Limit = None, offset: Offset = 0, json: Json = False) -> None:
    """List the files whose last check left damage. Exits with 1 if there is any."""
    from sda import output, session
    from sda.views import archive_views
    from sda_common.reports import health

    limit = page_size(limit, json)
    found = session.with_database(lambda database: health.damaged(database, limit, offset))
    output.report(found, json, archive_views.print_damaged, page=(limit, offset))
    raise typer.Exit(1 if found else 0)
