import typer

from sda.commands.options import Json

app = typer.Typer(name="db", help="The database.")


@app.command("migrate")
def migrate_schema(json: Json = False) -> None:
    """Bring the schema, and the rights of the daemons' roles, up to date. Safe to run again.

    With SDA_LOGINS_DIR, it also sets the roles' passwords.
    """
    from sda import output, session
    from sda.provisioning.database import allow_logins, migrate
    from sda.provisioning.logins import LoginSettings
    from sda_common.database.schema import MIGRATIONS

    async def set_up(node: session.Session) -> list[int]:
        passwords = LoginSettings.load().passwords("database")
        applied = await migrate(node.any_database)
        await allow_logins(node.any_database, passwords)
        return applied

    applied = session.run(set_up)
    version = max(MIGRATIONS)
    done = (
        f"The schema is now at version {version}."
        if applied
        else f"The schema is already at version {version} or later."
    )
    output.report({"version": max(MIGRATIONS), "applied": applied}, json, lambda _: output.say(done))
