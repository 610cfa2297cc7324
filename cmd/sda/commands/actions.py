from sda.commands.options import Json, Limit, Offset, page_size


def actions(limit: Limit = None, offset: Offset = 0, json: Json = False) -> None:
    """List what operators have done, newest first."""
    from sda import output, session, views
    from sda_common.operations import action_log

    limit = page_size(limit, json)
    found = session.with_database(lambda database: action_log.list_actions(database, limit, offset))
    output.report(found, json, views.print_records, page=(limit, offset))
