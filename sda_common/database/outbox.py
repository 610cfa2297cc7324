"""Sending a message by writing it down, in the transaction of the change that it reports."""

from datetime import timedelta
from uuid import UUID

from sda_common.database.connection import Sql
from sda_common.messaging import queues
from sda_common.messaging.messages import Message

# The command and the API publish nothing themselves. They leave it to the daemon that looks after the routing key.
_PROGRAM = "current_setting('application_name')"
_IS_RELAYED = f"{_PROGRAM} IN ({', '.join(map(repr, queues.SENDS))})"
_SEND = f"""
    INSERT INTO outbox (routing_key, body, correlation_id, file_id, journal_id, due_at, sender)
    VALUES ($1, $2, $3, $4, $5, now() + $6, CASE WHEN {_IS_RELAYED} THEN {_PROGRAM} ELSE $7 END)
"""


async def send(
    sql: Sql,
    message: Message,
    correlation_id: str,
    *,
    file_id: UUID | None = None,
    journal_id: int | None = None,
    after: timedelta = timedelta(),
) -> None:
    key = message.routing_key
    await sql.execute(_SEND, key, message.encode(), correlation_id, file_id, journal_id, after, queues.sender_of(key))
