import sys
from datetime import datetime
from typing import Annotated

import typer

from sda.commands.options import Json
from sda_common.states import Grouping

_DAY = ["%Y-%m-%d"]


def report(
    since: Annotated[
        datetime | None, typer.Option(formats=_DAY, metavar="DATE", help="The first day, as 2027-01-01, in UTC.")
    ] = None,
    until: Annotated[datetime | None, typer.Option(formats=_DAY, metavar="DATE", help="The last day.")] = None,
    by: Annotated[Grouping, typer.Option(case_sensitive=False, help="What each row is for.")] = Grouping.MONTH,
    csv: Annotated[bool, typer.Option("--csv", help="Print a table for a spreadsheet.")] = False,
    json: Json = False,
) -> None:
    """Count what was uploaded, became ready and was rejected in a period, with the reasons and the time taken."""
    from sda import output, session
    from sda.views import helpdesk_views
    from sda_common.reports import activity

    if csv and json:
        raise typer.BadParameter("give either --csv or --json")
    first, last = since.date() if since else None, until.date() if until else None
    found = session.with_database(lambda database: activity.report(database, first, last, by))
    if csv:
        sys.stdout.buffer.write(found.as_csv().encode())
    else:
        output.report(found, json, helpdesk_views.print_report)
