"""Keeping a message that the node gives up on. A dead letter is an outbox row, with the reason."""

from sda_common.database.connection import Sql
from sda_common.errors import Fault, describe
from sda_common.messaging.confidential import redact
from sda_common.messaging.envelope import Envelope

_ADOPT = """
    INSERT INTO outbox (id, routing_key, body, correlation_id, journal_id, status) VALUES ($1, $2, $3, $4, $5, 'sent')
    ON CONFLICT (id) DO NOTHING
"""
_BURY = "UPDATE outbox SET status = 'dead', due_at = now(), error_code = $2, reason = $3 WHERE id = $1"


async def adopt(sql: Sql, envelope: Envelope) -> None:
    """Give a message an outbox row, if it came from elsewhere or its row has been pruned."""
    if await sql.fetchval("SELECT true FROM outbox WHERE id = $1", envelope.id):
        return
    body = redact(envelope.body)
    await sql.execute(_ADOPT, envelope.id, envelope.routing_key, body, envelope.correlation_id, envelope.journal_id)


async def bury(sql: Sql, envelope: Envelope, fault: Fault) -> None:
    await adopt(sql, envelope)
    await sql.execute(_BURY, envelope.id, fault.problem.code, describe(fault))
