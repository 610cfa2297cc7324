import typer

from sda.commands.options import Json, Yes

app = typer.Typer(name="db", help="The database.")


@app.command("migrate")
def migrate_schema(json: Json = False) -> None:
    """Bring the schema, and the rights of the daemons' roles, up to date. Safe to run again.

    With SDA_LOGINS_DIR, it also sets the roles' passwords. It records SDA_STANDALONE and SDA_LOGINS_PREFIX.
    """
    from sda import output, session
    from sda.provisioning.database import migrate
    from sda.provisioning.logins import LoginSettings
    from sda.provisioning.roles import allow_logins
    from sda_common.database.schema import MIGRATIONS

    async def set_up(node: session.Session) -> list[int]:
        passwords = LoginSettings.load().passwords("database")
        applied = await migrate(node.any_database, node.environment)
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


@app.command()
def accept(yes: Yes = False, json: Json = False) -> None:
    """Go on with a database that is older than the archive, when there is no newer catalog to merge.

    The bodies that it does not know stay where they are. Uploads that it misses are then reported as gone.
    """
    from sda import output, session
    from sda_common.actions import action_log
    from sda_common.database.connection import Sql
    from sda_common.preservation.storages import accept_database

    async def write(sql: Sql) -> None:
        await accept_database(sql)
        await action_log.record(sql, session.actor(), "accept database", "without a newer catalog")

    output.confirm("Only a catalog can bring back the files that this database lacks. Go on without one?", yes)
    session.with_database(lambda database: database.transact(write))
    output.report({"accepted": True}, json, lambda _: output.say("The node goes on with this database."))
