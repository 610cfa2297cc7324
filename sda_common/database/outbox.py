"""Sending a message by writing it down, in the transaction of the change that it reports."""

from datetime import timedelta
from uuid import UUID

from sda_common.database.connection import Sql
from sda_common.messaging.messages import Message

_SEND = """
    INSERT INTO outbox (routing_key, body, correlation_id, file_id, journal_id, due_at)
    VALUES ($1, $2, $3, $4, $5, now() + $6)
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
    await sql.execute(_SEND, message.routing_key, message.encode(), correlation_id, file_id, journal_id, after)
