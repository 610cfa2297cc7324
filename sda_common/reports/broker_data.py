"""Whether the broker has lost its data, and what to do then."""

from datetime import datetime

from sda_common.database.connection import Database


async def lost_since(database: Database) -> datetime | None:
    """The time from which Central EGA's messages may have been lost, until an operator has seen to that."""
    since: datetime | None = await database.fetchval("SELECT lost_since FROM broker_watch")
    return since


def advice(since: datetime) -> str:
    time = f"{since:%Y-%m-%dT%H:%M:%SZ}"
    return (
        f"Ask Central EGA's helpdesk to send again all that they have sent since {time}, and what they have for a "
        f"download service. Then run `sda central resend --since {time}`."
    )
