from typing import Annotated

import typer

from sda.commands.options import Json, Limit, Offset, page_size


def actions(
    text: Annotated[str, typer.Argument(metavar="[TEXT]", help="Only those that hold this text, such as a path.")] = "",
    limit: Limit = None,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """List what operators have done, newest first."""
    from sda import output, session
    from sda.views import pipeline_views
    from sda_common.actions import action_log

    limit = page_size(limit, json)
    found = session.with_database(lambda database: action_log.list_actions(database, limit, offset, text))
    output.report(found, json, pipeline_views.print_records, page=(limit, offset))
