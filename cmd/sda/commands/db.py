import typer

from sda.commands.options import Json

app = typer.Typer(name="db", help="The database.")


@app.command()
def migrate(json: Json = False) -> None:
    """Bring the schema, and the rights of the daemons' roles, up to date."""
    from sda import migrating, output, session
    from sda_common.database.schema import MIGRATIONS

    applied = session.run(lambda node: migrating.migrate(node.any_database))
    if json:
        output.print_json({"version": max(MIGRATIONS), "applied": applied})
    else:
        output.say(f"The schema is {'now' if applied else 'already'} at version {max(MIGRATIONS)}.")
