from sda.commands.options import Json


def status(json: Json = False) -> None:
    """Show the files in each state, the queues, the workers, the link to Central EGA and the running tasks."""
    from sda import output, session
    from sda.views import pipeline_views
    from sda_common.reports import status

    async def read(node: session.Session) -> status.Status:
        return await status.status(*await node.database_and_survey())

    output.report(session.run(read), json, pipeline_views.print_status)
