"""Sending a message by writing it down, in the transaction of the change that it reports."""

from uuid import UUID

from sda_common.database.connection import Sql
from sda_common.messaging import queues
from sda_common.messaging.messages import Message

# The command and the API publish nothing themselves. They leave it to the daemon that looks after the routing key.
SENDER = f"""
    CASE WHEN current_setting('application_name') IN ({", ".join(map(repr, queues.SENDS))})
    THEN current_setting('application_name') ELSE $3::text END
"""
_SEND = f"""
    INSERT INTO outbox (routing_key, body, sender, correlation_id, file_id)
    VALUES ($1, $2, {SENDER}, $4, $5)
"""


def columns_of(message: Message | None) -> tuple[str | None, bytes | None, str | None]:
    """The first three parameters of a statement that sends a message along with its change."""
    if message is None:
        return None, None, None
    return message.routing_key, message.encode(), queues.sender_of(message.routing_key)


async def send(sql: Sql, message: Message, correlation_id: str, *, file_id: UUID | None = None) -> None:
    await sql.execute(_SEND, *columns_of(message), correlation_id, file_id)
