import typer

from sda.commands.options import DatasetId, Json, Limit, Offset, page_size

app = typer.Typer(name="datasets", help="Datasets, as Central EGA has mapped them.")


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
