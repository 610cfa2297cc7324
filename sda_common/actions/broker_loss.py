"""Sending the node's messages to Central EGA again, as after the broker has lost its data."""

from datetime import datetime

from sda_common import tasks
from sda_common.actions import action_log
from sda_common.database.connection import NO_TIME_LIMIT, Database, Sql, lift_time_limits
from sda_common.standalone import require_central

_SEEN_TO = "UPDATE broker_watch SET lost_since = NULL WHERE lost_since >= $1"
# Central EGA would take an old error, or an upload that has been cleared away since, for news.
_RESEND = f"""
    WITH resent AS (
        UPDATE tasks SET {tasks.REOPEN}, due_at = created_at, reason = 'an operator sent it again'
        WHERE {tasks.IS_FOR_CENTRAL} AND status = 'done' AND ended_at >= $1
        AND NOT EXISTS (
            SELECT FROM files WHERE files.id = file_id AND CASE kind
                WHEN 'files.inbox' THEN inbox_cleared
                WHEN 'files.error' THEN state <> 'rejected' OR EXISTS (
                    SELECT FROM files AS newer
                    WHERE newer.inbox_path = files.inbox_path AND newer.created_at > files.created_at
                    AND newer.trigger_id IS NOT NULL
                )
                ELSE state = 'cancelled'
            END
        )
        RETURNING kind
    )
    SELECT kind, count(*) FROM resent GROUP BY kind ORDER BY kind
"""


async def resend(database: Database, since: datetime, actor: str) -> dict[str, int]:
    """Have the daemons publish their messages again, in their first order. Returns how many there are of each key."""

    await require_central(database)

    async def write(sql: Sql) -> dict[str, int]:
        await action_log.record(sql, actor, "resend to Central EGA", f"since {since.isoformat()}")
        await lift_time_limits(sql)
        await sql.execute(_SEEN_TO, since)
        return {row["kind"]: row["count"] for row in await sql.fetch(_RESEND, since, timeout=NO_TIME_LIMIT)}

    return await database.transact(write)
