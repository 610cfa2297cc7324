from datetime import timedelta
from typing import Annotated

import typer

from sda.commands.options import Json, Offset
from sda_common.reports.causes import Cause


def stuck(
    cause: Annotated[
        str | None, typer.Option(autocompletion=lambda: [each.code for each in Cause], help="Only this cause.")
    ] = None,
    after: Annotated[
        float | None, typer.Option(min=0, max=10**9, metavar="SECONDS", help="Instead of SDA_STUCK_SECONDS.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, max=10**9, help="For each cause. A table shows 10.")] = None,
    offset: Offset = 0,
    json: Json = False,
) -> None:
    """List every file that should have moved, by cause, with the remedy. Exits with 1 if there is any."""
    from sda import output, session
    from sda.views import pipeline_views
    from sda_common.reports import diagnosis

    async def read(node: session.Session) -> list[diagnosis.StuckGroup]:
        patience = node.patience if after is None else timedelta(seconds=after)
        most = limit or (None if json else 10)
        database, broker = await node.database_and_survey()
        if not any(queue.consumers for queue in broker.queues if queue.daemon == "ingest"):
            await node.compare_stamps()  # as after a restore, before the daemons have been started again
        return await diagnosis.stuck(database, broker, patience, cause=cause, limit=most, offset=offset)

    groups = session.run(read)
    if json:
        output.print_json([file for group in groups for file in group.files])
    else:
        pipeline_views.print_stuck(groups, offset, cause)
    raise typer.Exit(1 if groups else 0)
