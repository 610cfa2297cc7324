from sda.commands.options import Json


def status(json: Json = False) -> None:
    """Show whether the node is well, and its files by state, queues, workers, link and running tasks."""
    from sda import output, session
    from sda.views import pipeline_views

    output.report(session.run(session.Session.status), json, pipeline_views.print_status)
