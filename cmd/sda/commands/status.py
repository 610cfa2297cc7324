from sda.commands.options import Json


def status(json: Json = False) -> None:
    """Show the files in each state, the queues, the workers, the link to Central EGA and the running jobs."""
    from sda import output, session, views
    from sda_common.operations import status

    async def read(node: session.Session) -> status.Status:
        return await status.status(*await node.database_and_survey())

    output.report(session.run(read), json, views.print_status)
