"""What is left to do when the broker has lost its data, and sending the node's messages to Central EGA again."""

from datetime import datetime

from sda_common.database.connection import Database, Sql
from sda_common.operations import action_log

_LOST_SINCE = "SELECT lost_since FROM broker_watch"
_SEEN_TO = "UPDATE broker_watch SET lost_since = NULL WHERE lost_since >= $1"
# Central EGA would take an old error, or an upload that has been cleared away since, for news.
_RESEND = """
    WITH resent AS (
        UPDATE outbox
        SET status = 'unsent', due_at = created_at, error_code = NULL, reason = 'an operator sent it again'
        WHERE routing_key LIKE 'files.%' AND status IN ('sent', 'handled') AND greatest(created_at, sent_at) >= $1
        AND NOT EXISTS (
            SELECT FROM files WHERE files.id = file_id AND CASE routing_key
                WHEN 'files.inbox' THEN inbox_cleared
                WHEN 'files.error' THEN state <> 'rejected' OR EXISTS (
                    SELECT FROM files AS newer
                    WHERE newer.inbox_path = files.inbox_path AND newer.created_at > files.created_at
                    AND newer.trigger_id IS NOT NULL
                )
                ELSE state = 'cancelled'
            END
        )
        RETURNING routing_key
    )
    SELECT routing_key, count(*) FROM resent GROUP BY routing_key ORDER BY routing_key
"""


async def lost_since(database: Database) -> datetime | None:
    """The time from which Central EGA's messages may have been lost, until an operator has seen to that."""
    since: datetime | None = await database.fetchval(_LOST_SINCE)
    return since


def advice(since: datetime) -> str:
    time = f"{since:%Y-%m-%dT%H:%M:%SZ}"
    return (
        f"Ask Central EGA's helpdesk to send again all that they have sent since {time}, and what they have for a "
        f"download service. Then run `sda central resend --since {time}`."
    )


async def resend(database: Database, since: datetime, actor: str) -> dict[str, int]:
    """Have the daemons publish their messages again, in their first order. Returns how many there are of each key."""

    async def write(sql: Sql) -> dict[str, int]:
        await action_log.record(sql, actor, "resend to Central EGA", f"since {since.isoformat()}")
        await sql.execute(_SEEN_TO, since)
        return {row["routing_key"]: row["count"] for row in await sql.fetch(_RESEND, since, timeout=3600)}

    return await database.transact(write)
