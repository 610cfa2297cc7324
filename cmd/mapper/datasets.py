"""Central EGA's orders about datasets. They arrive in any order, and the one that was journalled last wins."""

from contextlib import suppress
from dataclasses import dataclass

from sda_common.central import journal
from sda_common.central.messages import DatasetOrder
from sda_common.database.connection import NO_TIME_LIMIT, Sql, lift_time_limits
from sda_common.database.locks import Lock
from sda_common.errors import Outage, Postponed
from sda_common.files import changes
from sda_common.files.records import ERASED_IDS, IS_PRESERVED
from sda_common.preservation import deletion
from sda_common.preservation.storages import Storages
from sda_common.states import DatasetStatus
from sda_common.worker.task import Outcome, Task

_STATUS_AFTER = {"release": DatasetStatus.RELEASED, "deprecate": DatasetStatus.DEPRECATED}
_MOST_IDS_SHOWN = 5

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
_FIRST_AWAITED = f"SELECT unnest($1::text[]) EXCEPT {_PRESERVED} ORDER BY 1 LIMIT {_MOST_IDS_SHOWN}"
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
_CLEAR = deletion.clear_uploads("accession_id = ANY($1)")


@dataclass(frozen=True)
class Mapper:
    storages: Storages

    async def apply(self, task: Task) -> Outcome:
        """Give a dataset its list of files, once they are all ready, or its status. Doing so twice changes nothing."""
        order, database = task.message(DatasetOrder), self.storages.database
        # What an older database applied now would outrank the later orders in the catalog that is yet to be merged.
        with suppress(Outage):
            await self.storages.require_current_database(*self.storages.witnesses())
        await database.execute(_REGISTER, order.dataset_id)
        await database.transact(lambda sql: _change(sql, order, task), Lock.DATASETS.shared_statement)
        return Outcome()


async def _change(sql: Sql, order: DatasetOrder, task: Task) -> None:
    await task.require_lease(sql)  # in a database that has been restored, its number would outrank later orders
    if order.type == "mapping":
        await _map(sql, order, task)
    else:
        await sql.execute(_SET_STATUS, order.dataset_id, task.journal_id, _STATUS_AFTER[order.type])


async def _map(sql: Sql, order: DatasetOrder, task: Task) -> None:
    await journal.postpone_behind_mappings_of_dataset(sql, task.journal_id, order.dataset_id)
    if await sql.fetchval(_TAKE_TURN, order.dataset_id, task.journal_id):
        wanted = set(order.accession_ids or ()) - {accession_id for (accession_id,) in await sql.fetch(ERASED_IDS)}
        await lift_time_limits(sql)
        await _require_ready(sql, _PRESERVED, wanted)  # first without locks: an early mapping comes again and again
        await _require_ready(sql, f"{_PRESERVED} FOR SHARE", wanted)  # which holds off a cancel
        await journal.postpone_behind_cancels_of_members(sql, task.journal_id, order.dataset_id, wanted)
        await changes.bring_back(sql, wanted, task.correlation_id)
        await sql.execute(_REPLACE, order.dataset_id, wanted, task.correlation_id, timeout=NO_TIME_LIMIT)
        await sql.execute(_CLEAR, wanted, timeout=NO_TIME_LIMIT)


async def _require_ready(sql: Sql, query: str, wanted: set[str]) -> None:
    count = f"SELECT count(DISTINCT accession_id) FROM ({query}) AS ready"
    if awaited := len(wanted) - await sql.fetchval(count, wanted, timeout=NO_TIME_LIMIT):
        first = await sql.fetch(_FIRST_AWAITED, wanted, timeout=NO_TIME_LIMIT)
        named = ", ".join(accession_id for (accession_id,) in first) + ", ..." * (awaited > _MOST_IDS_SHOWN)
        raise Postponed(f"{awaited:,} of its {len(wanted):,} files are not ready: {named}", code="mapping_waits")
