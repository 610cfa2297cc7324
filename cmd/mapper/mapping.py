"""Central EGA's orders about datasets. They arrive in any order, and the one that was journalled last wins."""

from dataclasses import dataclass

import structlog

from sda_common.database import turns
from sda_common.database.connection import Database, Sql
from sda_common.database.files import IS_PRESERVED
from sda_common.database.locks import Lock
from sda_common.errors import NodeProblem, Postponed, Refusal
from sda_common.messaging.envelope import Envelope
from sda_common.messaging.messages import DatasetOrder
from sda_common.states import DatasetStatus

log = structlog.get_logger()

_STATUS_AFTER = {"release": DatasetStatus.RELEASED, "deprecate": DatasetStatus.DEPRECATED}
_NAMED = 5

# A message may be older than a restored database, and its number would then outrank all that follow.
_IS_JOURNALLED = "SELECT true FROM journal WHERE id = $1 AND dataset_id = $2"
_REGISTER = "INSERT INTO datasets (id) VALUES ($1) ON CONFLICT DO NOTHING"
_SET_STATUS = """
    UPDATE datasets
    SET status = $3, status_order = $2, status_since = CASE status WHEN $3 THEN status_since ELSE clock_timestamp() END
    WHERE id = $1 AND status_order < $2
"""
_TAKE_TURN = """
    UPDATE datasets SET mapping_order = $2, mapped_at = clock_timestamp() WHERE id = $1 AND mapping_order < $2
    RETURNING true
"""
_PRESERVED = f"SELECT accession_id FROM files WHERE accession_id = ANY($1) AND {IS_PRESERVED}"
# To some at Central EGA, a cancel only means that the inbox can be cleaned up, and a mapping may follow it.
_BRING_BACK = f"""
    UPDATE files SET state = 'ready', reason = NULL, correlation_id = coalesce($2, correlation_id)
    WHERE id IN (
        SELECT DISTINCT ON (accession_id) id FROM files AS cancelled
        WHERE accession_id = ANY($1) AND state = 'cancelled' AND {IS_PRESERVED}
        AND NOT EXISTS (SELECT FROM files WHERE accession_id = cancelled.accession_id AND state = 'ready')
        ORDER BY accession_id, created_at DESC
    )
"""
_REPLACE = """
    WITH removed AS (
        DELETE FROM dataset_files WHERE dataset_id = $1 AND accession_id IN (
            SELECT accession_id FROM dataset_files WHERE dataset_id = $1 EXCEPT SELECT unnest($2::text[])
        ) RETURNING accession_id, 'unmapped' AS event
    ), added AS (
        INSERT INTO dataset_files SELECT $1, unnest($2) ON CONFLICT DO NOTHING RETURNING accession_id, 'mapped' AS event
    )
    INSERT INTO events (file_id, event, detail, correlation_id)
    SELECT id, event, $1, $3 FROM (TABLE removed UNION ALL TABLE added) AS changes JOIN files USING (accession_id)
    WHERE state = 'ready'
"""
_CLEAR = """
    INSERT INTO uploads_to_clear (file_id)
    SELECT id FROM files WHERE accession_id = ANY($1) AND state = 'ready' AND NOT inbox_cleared
    ON CONFLICT (file_id) DO UPDATE SET due_at = now()
"""


@dataclass(frozen=True)
class Mapper:
    database: Database

    async def apply(self, order: DatasetOrder, envelope: Envelope) -> None:
        """Give a dataset its list of files, once they are all ready, or its status."""
        if not await self.database.fetchval(_IS_JOURNALLED, envelope.journal_id, order.dataset_id):
            raise Refusal(NodeProblem.INVALID_MESSAGE, "the journal has no such order from Central EGA")
        await self.database.execute(_REGISTER, order.dataset_id)
        await self.database.transact(lambda sql: _change(sql, order, envelope), Lock.DATASETS.shared_statement)
        log.info("dataset handled", dataset_id=order.dataset_id, type=order.type)


async def _change(sql: Sql, order: DatasetOrder, envelope: Envelope) -> None:
    if order.type == "mapping":
        await _map(sql, order, envelope)
    else:
        await sql.execute(_SET_STATUS, order.dataset_id, envelope.journal_id, _STATUS_AFTER[order.type])


async def _map(sql: Sql, order: DatasetOrder, envelope: Envelope) -> None:
    await turns.after_mappings_of_dataset(sql, envelope.journal_id, order.dataset_id)
    if await sql.fetchval(_TAKE_TURN, order.dataset_id, envelope.journal_id):
        wanted = set(order.accession_ids or ())
        await _require_ready(sql, _PRESERVED, wanted)  # first without locks: an early mapping comes again and again
        await _require_ready(sql, f"{_PRESERVED} FOR SHARE", wanted)  # which holds off a cancel
        await turns.after_cancels_of_members(sql, envelope.journal_id, order.dataset_id, wanted)
        await sql.execute(_BRING_BACK, wanted, envelope.correlation_id)
        await sql.execute(_REPLACE, order.dataset_id, wanted, envelope.correlation_id)
        await sql.execute(_CLEAR, wanted)


async def _require_ready(sql: Sql, query: str, wanted: set[str]) -> None:
    ready = await sql.fetchval(f"SELECT count(DISTINCT accession_id) FROM ({query}) AS ready", wanted)
    if awaited := len(wanted) - ready:
        first = await sql.fetch(f"SELECT unnest($1::text[]) EXCEPT {_PRESERVED} ORDER BY 1 LIMIT {_NAMED}", wanted)
        named = ", ".join(accession_id for (accession_id,) in first) + ", ..." * (awaited > _NAMED)
        raise Postponed(f"{awaited:,} of its {len(wanted):,} files are not ready: {named}", code="mapping_waits")
