import typer

from sda.commands.options import Json

app = typer.Typer(name="storage", help="The node's volumes and buckets.")


@app.command()
def prepare(json: Json = False) -> None:
    """Mark each new volume with the folder .sda, and check that each storage is there. Safe to run again.

    An empty folder where the database expects files is taken for a volume that is not mounted, and is refused.
    """
    from sda import output, session
    from sda.provisioning.storage import prepare_storage

    marked = session.run(prepare_storage)
    done = f"Marked the new {' and '.join(marked)}." if marked else "Every storage is ready."
    output.report({"marked": marked}, json, lambda _: output.say(done))
