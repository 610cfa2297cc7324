from typing import Annotated

import typer

from sda.commands.options import Json
from sda_common.states import Role

app = typer.Typer(name="tokens", help="Tokens for the API and the dashboard.")

Name = Annotated[str, typer.Argument(help="Whose it is. Actions are recorded under this name.")]


@app.command()
def create(
    name: Name,
    role: Annotated[
        Role, typer.Option(help="A viewer reads. An operator also acts. A submitter has one user.")
    ] = Role.VIEWER,
    user: Annotated[str | None, typer.Option(help="A submitter's user, as Central EGA spells it.")] = None,
    json: Json = False,
) -> None:
    """Make a token and print it. It cannot be shown again."""
    from sda import output, session
    from sda_common.actions import tokens

    secret = session.with_database(lambda database: tokens.create(database, name, role, session.actor(), user))
    output.report({"name": name, "role": role, "user": user, "token": secret}, json, lambda _: print(secret))


@app.command("list")
def list_tokens(json: Json = False) -> None:
    """List the tokens, without their secrets."""
    from sda import output, session
    from sda.views import pipeline_views
    from sda_common.actions import tokens

    output.report(session.with_database(tokens.list_tokens), json, pipeline_views.print_records)


@app.command()
def revoke(name: Name, json: Json = False) -> None:
    """Revoke a token, and end its dashboard sessions."""
    from sda import output, session
    from sda_common.actions import tokens

    session.with_database(lambda database: tokens.revoke(database, name, session.actor()))
    output.report({"name": name, "revoked": True}, json, lambda _: output.say(f"Revoked {name}."))


@app.command("revoke-user")
def revoke_user(user: Annotated[str, typer.Argument(help="As Central EGA spells it.")], json: Json = False) -> None:
    """Revoke all of an uploader's tokens and S3 credentials, and end their dashboard sessions."""
    from sda import output, session
    from sda_common.actions import tokens

    session.with_database(lambda database: tokens.revoke_user(database, user, session.actor()))
    output.report({"user": user, "revoked": True}, json, lambda _: output.say(f"{user} has to log in again."))
