"""The part of a migration that takes out of stored messages whatever the node no longer stores."""

import json

from sda_common.central.confidential import redact
from sda_common.database.connection import Sql

VERSION = 10

_STORED = {
    "journal": "true",
    "outbox": "routing_key = 'from_cega' OR error_code IS NOT NULL AND routing_key NOT LIKE 'files.%'",
}


async def scrub_messages(sql: Sql) -> None:
    for table, condition in _STORED.items():
        query = f"SELECT id, body FROM {table} WHERE body IS NOT NULL AND ({condition})"
        async for row_id, body in sql.cursor(query, prefetch=10):
            kept = redact(body)
            if kept is None or json.loads(kept) != json.loads(body):
                await sql.execute(f"UPDATE {table} SET body = $2 WHERE id = $1", row_id, kept)
