"""The report's page, and its table for a spreadsheet."""

from datetime import UTC, date, datetime
from typing import Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Response

from api.dashboard.pages import Viewer, download, page
from api.node import TheNode
from sda_common.reports import activity
from sda_common.states import Grouping

router = APIRouter(include_in_schema=False)

Day = date | Literal[""]
"""A form sends an empty text for a day that is not given."""

_MOST_PLOTTED, _MOST_ROWS = 12, 200
_BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not take a file for UTF-8


@router.get("/report")
async def show_report(
    node: TheNode,
    visit: Viewer,
    since: Day | None = None,
    until: Day = "",
    by: Grouping = Grouping.MONTH,
    plot: Literal["bytes", "files"] = "bytes",
) -> Response:
    """By default it is of this month and the eleven before."""
    if since is None:
        today = datetime.now(UTC)
        since = date(today.year - (today.month < 12), today.month % 12 + 1, 1)
    report = await activity.report(node.database, since or None, until or None, by)
    if by is Grouping.MONTH:
        rows = report.rows[-_MOST_ROWS:]
        plotted = rows[-_MOST_PLOTTED:]
    else:
        rows = sorted(report.rows, key=lambda row: getattr(row, f"uploaded_{plot}"), reverse=True)[:_MOST_ROWS]
        plotted = rows[:_MOST_PLOTTED]
    query = urlencode({"since": since, "until": until, "by": by})
    return page(
        "report",
        visit=visit,
        report=report,
        rows=rows,
        plotted=plotted,
        plot=plot,
        query=query,
        groupings=Grouping,
        no_dataset=activity.NO_DATASET,
    )


@router.get("/report.csv")
async def download_report(
    node: TheNode, visit: Viewer, since: Day = "", until: Day = "", by: Grouping = Grouping.MONTH
) -> Response:
    report = await activity.report(node.database, since or None, until or None, by)
    return download(f"report-by-{by}.csv", _BYTE_ORDER_MARK + report.as_csv(), "text/csv")
