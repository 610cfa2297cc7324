from typing import Annotated

import typer

from sda.commands.options import Json, Limit, Offset, page_size

app = typer.Typer(name="users", help="Uploaders.")


@app.command("list")
def list_users(
    text: Annotated[str, typer.Argument(metavar="[TEXT]", help="A part of a name, in any letter case.")] = "",
    limit: Limit = None,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """List the users who have uploaded or logged in."""
    from sda import output, session
    from sda.views import helpdesk_views
    from sda_common.reports import users

    limit = page_size(limit, json)
    found = session.with_database(lambda database: users.list_users(database, text, limit, offset))
    output.report(found, json, helpdesk_views.print_users, page=(limit, offset))


@app.command()
def show(
    user: Annotated[str, typer.Argument(help="A name, or a part of one that no other has, in any letter case.")],
    json: Json = False,
) -> None:
    """Show a user's files by state, their inbox and quota, and their latest jobs and logins."""
    from sda import output, session
    from sda.views import helpdesk_views
    from sda_common.reports import users

    output.report(session.with_database(lambda database: users.report(database, user)), json, helpdesk_views.print_user)
