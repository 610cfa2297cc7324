import sys
from typing import Annotated, Any

import typer

from sda.commands import file_actions
from sda.commands.options import (
    InPath,
    InState,
    Json,
    Limit,
    Offset,
    OfUser,
    Reference,
    WithError,
    Yes,
    page_size,
)

app = typer.Typer(name="files", help="Files and their history.")

FilesAndUnfinished = tuple[list[dict[str, Any]], list[dict[str, Any]]]


@app.command("list")
def list_files(
    state: InState = None,
    user: OfUser = None,
    path: InPath = None,
    error: WithError = None,
    status: Annotated[str | None, typer.Option(help="Only files with this status, such as refused.")] = None,
    limit: Limit = None,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """List files, newest first. The table also has unfinished uploads, and JSON has them with --status unfinished.

    Without SDA_DATABASE_URL it asks the API, where an uploader sees their own files.
    """
    from sda import output
    from sda.views import uploader_views

    wanted = {"state": state, "user": user, "path": path, "error_code": error, "status": status and status.lower()}
    limit = page_size(limit, json)
    files, unfinished = (_from_the_api if _is_remote() else _from_the_database)(wanted, limit, offset)
    if json:
        return output.print_json(unfinished if wanted["status"] == "unfinished" else files)
    uploader_views.print_files(files, unfinished)
    output.hint_at_more(max(files, unfinished, key=len), limit, offset)


def _is_remote() -> bool:
    from sda_common.settings import has_variable

    return not has_variable("SDA_DATABASE_URL")


def _from_the_api(wanted: dict[str, Any], limit: int | None, offset: int) -> FilesAndUnfinished:
    from sda.uploader.client import Client

    client = Client()
    unfinished = client.pages("unfinished", wanted, limit, offset)
    return list(client.pages("files", wanted, limit, offset)), list(unfinished)


def _from_the_database(wanted: dict[str, Any], limit: int | None, offset: int) -> FilesAndUnfinished:
    from sda import session
    from sda_common.database.connection import Database
    from sda_common.reports import inboxes, lookup

    async def read(database: Database) -> FilesAndUnfinished:
        which = lookup.Filter(**wanted)
        files = await lookup.with_statuses(database, await lookup.list_files(database, which, limit, offset))
        unfinished = await inboxes.unfinished(database, which, limit, offset)
        return [each.model_dump(mode="json") for each in files], [each.model_dump(mode="json") for each in unfinished]

    return session.with_database(read)


@app.command()
def show(reference: Reference, json: Json = False) -> None:
    """Show a file's status, its checksums, why it is stuck if it is, and a timeline of its events and messages.

    Without SDA_DATABASE_URL it asks the API, where an uploader can name a file by its path alone.
    """
    from sda import output

    if _is_remote():
        from urllib.parse import quote

        from sda.uploader.client import Client
        from sda.views import uploader_views

        file = Client().call(f"files/{quote(reference, safe='', errors='replace')}")
        return output.report(file, json, uploader_views.print_own_file)

    from sda import session
    from sda.views import pipeline_views

    output.report(session.run(lambda node: node.report(reference)), json, pipeline_views.print_file)


for action in (file_actions.retry, file_actions.cancel, file_actions.ingest, file_actions.accession):
    app.command()(action)


@app.command()
def erase(
    references: Annotated[
        list[str], typer.Argument(metavar="REF...", help="Files. An accession ID stands for all that have it.")
    ],
    reason: Annotated[str, typer.Option(help="Why. It is recorded with your name.")],
    yes: Yes = False,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for the daemons to remove anything more.")
    ] = 60,
    json: Json = False,
) -> None:
    """Destroy files' headers, bodies and uploads, and take them out of their datasets and the node's catalogs.

    This cannot be undone, so it shows them and asks. It prints a receipt, and exits with 1 if anything is still pending
    after the wait. The daemons remove that once its storage is back.
    """
    from contextlib import redirect_stdout

    from sda import output, session
    from sda.archive import erasure
    from sda.views import erasure_views
    from sda_common.database.connection import Database
    from sda_common.errors import printable
    from sda_common.files.records import File
    from sda_common.preservation.receipts import Receipt

    if not reason.strip():
        raise typer.BadParameter("must not be empty", param_hint="--reason")

    async def look(node: session.Session) -> tuple[list[File], list[erasure.Plan]]:
        database = await node.database()
        chosen = await erasure.named(database, node.layout, references)
        return chosen, await erasure.plan(database, chosen)

    async def destroy(database: Database) -> list[Receipt]:
        await erasure.erase(database, chosen, printable(reason.strip()), session.actor())
        print("Erased. The daemons remove the rest even if you stop waiting for the receipt.", file=sys.stderr)
        return await erasure.wait_for_the_daemons(database, chosen, wait)

    chosen, planned = session.run(look)
    with redirect_stdout(sys.stderr if json else sys.stdout):
        erasure_views.print_plan(planned)
    output.confirm(f"Files to erase for good: {len(chosen):,}.", yes)
    done = session.with_database(destroy)
    output.report(done, json, erasure_views.print_receipts)
    raise typer.Exit(1 if any(each.pending for each in done) else 0)


@app.command()
def receipt(reference: Reference, json: Json = False) -> None:
    """Show the receipt of a file's erasure, as it stands now. Exits with 1 if anything is still pending."""
    from sda import output, session
    from sda.archive import erasure
    from sda.views import erasure_views
    from sda_common.errors import SdaError
    from sda_common.preservation import receipts

    async def read(node: session.Session) -> list[receipts.Receipt]:
        database = await node.database()
        return await receipts.of(
            database, [file.id for file in await erasure.named(database, node.layout, [reference])]
        )

    if not (found := session.run(read)):
        raise SdaError(f"{reference} has not been erased.")
    output.report(found, json, erasure_views.print_receipts)
    raise typer.Exit(1 if any(each.pending for each in found) else 0)
