"""These talk to the API, so an uploader needs only `sda login`, or SDA_API_URL and SDA_API_TOKEN."""

from typing import TYPE_CHECKING, Annotated
from uuid import UUID

import typer

from sda.commands.options import Json, Limit, Offset, page_size

if TYPE_CHECKING:
    from sda.uploader.client import Client

app = typer.Typer(name="jobs", help="Submissions, through the API.")

JobId = Annotated[UUID, typer.Argument(metavar="JOB", help="The ID that `sda submit` printed.")]
Watch = Annotated[bool, typer.Option("--watch", help="First wait until every file is ready or has failed.")]


def submit(
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="[PATH]...", help="Files or bundles, by their paths in the inbox.")
    ] = None,
    listed: Annotated[
        typer.FileBinaryRead | None,
        typer.Option(
            "--list",
            help="Paths, a checksum tool's output, a table with a column filepath, or JSON. Give - for standard input.",
        ),
    ] = None,
    user: Annotated[str | None, typer.Option(help="Whose files they are, if your token is an operator's.")] = None,
    inspector: Annotated[list[str] | None, typer.Option(help="A further inspector to run. Repeatable.")] = None,
    key: Annotated[str | None, typer.Option(help="Submitting again with the same key gives the same job.")] = None,
    watch: Watch = False,
    json: Json = False,
) -> None:
    """Submit files that are in the inbox, and print the job's ID."""
    from json import dumps
    from urllib.parse import quote
    from uuid import uuid4

    from sda import output
    from sda.uploader.client import Client
    from sda.uploader.lists import submission_in

    if bool(paths) == bool(listed):
        raise typer.BadParameter("give either paths or --list")
    submission = submission_in(listed.read()) if listed else {"files": paths}
    submission |= {name: value for name, value in {"user": user, "inspectors": inspector}.items() if value}
    client = Client()
    job = client.call("jobs", dumps(submission).encode(), quote(key, errors="replace") if key else str(uuid4()))
    if watch:
        return _show(client, job["id"], True, {}, page_size(None, json), 0, json)
    output.report(job, json, lambda _: print(job["id"]))


@app.command("list")
def list_jobs(limit: Limit = None, offset: Offset = 0, json: Json = False) -> None:
    """List jobs, newest first."""
    from sda import output
    from sda.uploader.client import Client
    from sda.views import job_views

    limit = page_size(limit, json)
    output.report(list(Client().pages("jobs", {}, limit, offset)), json, job_views.print_jobs, (limit, offset))


@app.command()
def show(
    job: JobId,
    watch: Watch = False,
    only_failed: Annotated[bool, typer.Option("--failed", help="List only the files that have failed.")] = False,
    path: Annotated[str, typer.Option(help="List only the files whose paths hold this text.")] = "",
    limit: Limit = None,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """Show each file's status, and the reason if it has failed. Exits with 1 if any has."""
    from sda.uploader.client import Client

    _show(Client(), str(job), watch, {"only_failed": only_failed, "path": path}, page_size(limit, json), offset, json)


@app.command()
def failed(job: JobId, json: Json = True) -> None:
    """Print a job's failed entries as JSON, for `sda submit --list`."""
    from sda import output
    from sda.uploader.client import Client

    output.print_json(Client().call(f"jobs/{job}/failed"))


def _show(
    client: "Client", job_id: str, watch: bool, which: dict[str, object], limit: int | None, offset: int, json: bool
) -> None:
    from sda import output
    from sda.views import job_views

    if watch:
        job_views.watch(client, job_id)
    job = client.call(f"jobs/{job_id}?limit=1")
    files = list(client.pages(f"jobs/{job_id}", which, limit, offset, within="files"))
    output.report(job | {"files": files}, json, job_views.print_job)
    if not json:
        output.hint_at_more(files, limit, offset)
    raise typer.Exit(1 if job["failed"] or (job["run"] or {}).get("error") else 0)
