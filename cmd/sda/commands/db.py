import typer

from sda.commands.options import Json

app = typer.Typer(name="db", help="The database.")


@app.command()
def migrate(json: Json = False) -> None:
    """Bring the schema, and the rights of the daemons' roles, up to date. Safe to run again.

    With SDA_LOGINS_DIR, it also sets the roles' passwords.
    """
    from sda import migrating, output, provisioning, session
    from sda_common.database.schema import MIGRATIONS

    async def set_up(node: session.Session) -> list[int]:
        passwords = provisioning.LoginSettings.load().passwords("database")
        applied = await migrating.migrate(node.any_database)
        await provisioning.allow_logins(node.any_database, passwords)
        return applied

    applied = session.run(set_up)
    version = max(MIGRATIONS)
    done = (
        f"The schema is now at version {version}."
        if applied
        else f"The schema is already at version {version} or later."
    )
    output.report({"version": max(MIGRATIONS), "applied": applied}, json, lambda _: output.say(done))
