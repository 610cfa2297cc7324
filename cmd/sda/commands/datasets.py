from typing import Annotated, Literal

import typer

from sda.commands.file_actions import Choice, Listed
from sda.commands.options import DatasetId, InPath, Json, Limit, Offset, OfUser, page_size

app = typer.Typer(
    name="datasets", help="Datasets, as Central EGA has mapped them or a standalone node's operators have."
)


@app.command("list")
def list_datasets(limit: Limit = None, offset: Offset = 0, json: Json = False) -> None:
    """List the datasets, highest ID first."""
    from sda import output, session
    from sda.views import pipeline_views
    from sda_common.reports import datasets

    limit = page_size(limit, json)
    found = session.with_database(lambda database: datasets.list_datasets(database, limit, offset))
    output.report(found, json, pipeline_views.print_records, page=(limit, offset))


@app.command()
def show(dataset: DatasetId, limit: Limit = None, offset: Offset = 0, json: Json = False) -> None:
    """Show a dataset's status and its files."""
    from sda import output, session
    from sda.views import archive_views
    from sda_common.reports import datasets

    limit = page_size(limit, json)
    found = session.with_database(lambda database: datasets.report(database, dataset, limit, offset))
    output.report(found, json, archive_views.print_dataset)
    if not json:
        output.hint_at_more(found.files, limit, offset)


@app.command()
def create(
    dataset: Annotated[str, typer.Argument(metavar="ID", help="Any text without spaces.")],
    references: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ACCESSION]...", help="Its files, by accession ID or any other REF. Or - to read a list."
        ),
    ] = None,
    user: OfUser = None,
    path: InPath = None,
    listed: Listed = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="If it exists, give it these files in place of its own.")
    ] = False,
    json: Json = False,
) -> None:
    """On a standalone node, make a dataset of files that have accession IDs. A filter takes all that have one."""
    from sda import output, reference_lists, session
    from sda_common.actions import dataset_orders
    from sda_common.reports.lookup import Filter

    choice = Choice(references, listed, None, user, path)

    async def act(node: session.Session) -> dataset_orders.DatasetOutcome:
        orders = await node.orders()
        if choice.filter:
            members = await dataset_orders.ids_matching(orders, Filter(user=user, path=path))
        else:
            members = choice.references or reference_lists.references_in(choice.data or b"")
        return await dataset_orders.create(orders, dataset, members, replace=replace)

    output.report(session.run(act), json, lambda outcome: output.say(outcome.sentence))


@app.command()
def release(dataset: DatasetId, json: Json = False) -> None:
    """On a standalone node, release a dataset, so that it can be exported and downloaded."""
    _set_status(dataset, "release", json)


@app.command()
def deprecate(dataset: DatasetId, json: Json = False) -> None:
    """On a standalone node, withdraw a dataset. Its files stay in the archive, and it can be released again."""
    _set_status(dataset, "deprecate", json)


def _set_status(dataset: str, action: Literal["release", "deprecate"], json: bool) -> None:
    from sda import output, session
    from sda_common.actions import dataset_orders

    async def act(node: session.Session) -> dataset_orders.DatasetOutcome:
        return await dataset_orders.set_status(await node.orders(), dataset, action)

    output.report(session.run(act), json, lambda outcome: output.say(outcome.sentence))
