from typing import TYPE_CHECKING, Annotated
from uuid import UUID

import typer

from sda.commands.options import PAGE_SIZE, Json

if TYPE_CHECKING:
    from sda.session import Session
    from sda_common.database.connection import Database

app = typer.Typer(name="sources", help="Partners whose files are collected.")

Name = Annotated[str, typer.Argument(help="The source's name in the sources file.")]


@app.command("list")
def list_sources(json: Json = False) -> None:
    """List the sources. Exits with 1 if any is invalid or failing."""
    from sda import output, session
    from sda.views import source_views
    from sda_common.reports import sources

    async def read(node: session.Session) -> list[sources.SourceView]:
        return await sources.list_sources(await _up_to_date(node))

    output.report(found := session.run(read), json, source_views.print_sources)
    raise typer.Exit(any(source.condition in ("invalid", "failing") for source in found))


@app.command()
def show(name: Name, json: Json = False) -> None:
    """Show a source, what its last scheduled run could not fetch, and its latest runs."""
    from sda import output, session
    from sda.views import source_views
    from sda_common.reports import sources

    async def read(node: session.Session) -> sources.SourceReport:
        return await sources.report(await _up_to_date(node), name, None)

    output.report(session.run(read), json, source_views.print_source)


@app.command()
def run(
    name: Name,
    pattern: Annotated[
        str | None, typer.Option("--filter", metavar="GLOB", help="In place of its own, this once.")
    ] = None,
    json: Json = False,
) -> None:
    """Have the collector fetch what is new now, and wait for that. Exits with 1 if anything could not be fetched.

    The schedule, and what the source shows of its scheduled runs, stay as they are.
    """
    import asyncio

    from sda import output, session
    from sda.views import job_views
    from sda_common.actions import source_runs
    from sda_common.reports import jobs, units, workers

    async def wait(node: session.Session) -> jobs.JobReport:
        database = await _up_to_date(node)
        job = await source_runs.request_run(database, name, pattern, None, session.actor())
        with output.progress(name) as show_progress:
            while job.run and not job.run.finished_at:
                show_progress(job.run.tried, job.run.wanted, f"{name}: {units.size(job.run.bytes)}")
                await asyncio.sleep(0.2 + job.run.tried / 20_000)
                await workers.require_running(database, "collector")
                job = await jobs.get(database, job.id, None)
        return await jobs.report(database, job.id, None, None if json else PAGE_SIZE, 0)

    job = session.run(wait)
    output.report(job.model_dump(mode="json"), json, job_views.print_job)
    raise typer.Exit(bool("refused" in job.stages or (job.run and job.run.error)))


@app.command()
def manifest(
    job: Annotated[UUID, typer.Argument(metavar="JOB", help="The run.")],
    page: Annotated[int, typer.Option(min=1, max=10**9, help="Of a manifest with several.")] = 1,
) -> None:
    """Write out the manifest that a run read, as it came."""
    import sys

    from sda import output, session
    from sda_common.reports import sources

    body = session.with_database(lambda database: sources.manifest(database, job, page, None))
    if sys.stdout.isatty():  # a partner's text is not for a terminal to obey
        for line in body.decode(errors="replace").splitlines():
            output.say(line)
    else:
        sys.stdout.buffer.write(body)


async def _up_to_date(node: "Session") -> "Database":
    """Where the sources file is at hand, name any mistake in it, and give the collector a moment to see an edit."""
    import asyncio

    from sda_common.reports import sources
    from sda_common.sources import SourcesSettings

    database, settings = await node.database(), SourcesSettings.load()
    in_file = {name: None if isinstance(each, str) else each.enabled for name, each in settings.read().items()}
    for _ in range(20 if settings.file else 0):
        if in_file == {
            each.name: each.enabled if each.is_valid else None for each in await sources.list_sources(database)
        }:
            break
        await asyncio.sleep(0.1)
    return database
