"""Creating, releasing and deprecating datasets, on a standalone node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from sda_common.actions import action_log, selection
from sda_common.actions.own_orders import PENDING_ACCESSIONS, Orders, require_valid_id
from sda_common.central.messages import DatasetOrder
from sda_common.database import statements
from sda_common.database.connection import Database, Sql
from sda_common.database.locks import Lock
from sda_common.database.statements import Changes
from sda_common.errors import SdaError, is_storable
from sda_common.files.records import IS_PRESERVED, File
from sda_common.orders import MAX_MESSAGE_BYTES, enter
from sda_common.reports import lookup
from sda_common.reports.lookup import Filter, NotFound
from sda_common.standalone import require_standalone
from sda_common.states import DatasetStatus, State

_PRESERVED = f"SELECT DISTINCT accession_id FROM files WHERE accession_id = ANY($1) AND {IS_PRESERVED}"
_IS_THE_ID_OF_A_FILE = f"""
    SELECT true FROM accessions WHERE id = $1
    UNION ALL SELECT true FROM ({PENDING_ACCESSIONS}) AS pending WHERE accession_id = $1
"""
_LAST_MAPPING = """
    SELECT body FROM tasks WHERE status = 'open' AND kind = 'mapping' AND subject = $1
    AND journal_id > coalesce((SELECT mapping_order FROM datasets WHERE id = $1), 0) ORDER BY journal_id DESC LIMIT 1
"""
_MEMBERS = "SELECT ARRAY(SELECT accession_id FROM dataset_files WHERE dataset_id = $1) FROM datasets WHERE id = $1"
_EXISTS = f"SELECT EXISTS ({_LAST_MAPPING}) OR EXISTS (SELECT FROM datasets WHERE id = $1)"
_OUTCOME = """
    SELECT (SELECT status FROM datasets WHERE id = $1), (SELECT count(*) FROM dataset_files WHERE dataset_id = $1), (
        SELECT coalesce(reason, 'sda-mapper has yet to take it up') FROM tasks
        WHERE subject = $1 AND status <> 'done' AND journal_id > coalesce((
            SELECT CASE kind WHEN 'mapping' THEN mapping_order ELSE status_order END FROM datasets WHERE id = $1
        ), 0) ORDER BY journal_id LIMIT 1
    )
"""


class DatasetTaken(SdaError):
    pass


class DatasetOutcome(BaseModel):
    id: str
    status: DatasetStatus | None
    """None until the mapper has taken up its creation."""
    file_count: int
    waiting: str | None
    """What an order about it still waits for. Later orders take effect in their turn, so they need not wait."""

    @property
    def sentence(self) -> str:
        if self.waiting:
            return f"The order for {self.id} has been recorded, and takes effect by itself. It waits: {self.waiting}"
        return f"The dataset {self.id} is {self.status}. Accession IDs in it: {self.file_count:,}."


@dataclass(frozen=True)
class PendingIds:
    """The IDs that have been given, and that finalize has yet to record."""

    by_upload: dict[tuple[str, str | None], str]
    """By the inbox path and the plaintext's SHA-256."""

    @classmethod
    async def read(cls, database: Database) -> "PendingIds":
        return cls({(path, sha256): given for path, given, sha256 in await database.fetch(PENDING_ACCESSIONS)})

    def id_of(self, file: File) -> str | None:
        """The one that it has, or else the one that it is about to get."""
        return file.accession_id or self.by_upload.get((file.inbox_path, file.decrypted_sha256))


async def create(
    orders: Orders, dataset_id: str, references: Sequence[str], *, replace: bool = False
) -> DatasetOutcome:
    """Creating it again with the same files changes nothing. With other files, that takes `replace`."""
    await require_standalone(orders.database)
    require_valid_id(dataset_id)
    if not references:
        raise SdaError("A dataset needs at least one file that has an accession ID.")
    order = DatasetOrder(type="mapping", dataset_id=dataset_id, accession_ids=await _ids_of(orders, references))
    if len(order.encode()) > MAX_MESSAGE_BYTES:
        raise SdaError("The dataset's list of IDs is larger than the limit of 16 MiB. Split it in two.")

    async def write(sql: Sql) -> Changes:
        if await sql.fetchval(_IS_THE_ID_OF_A_FILE, dataset_id):
            raise DatasetTaken(f"{dataset_id} is the ID of a file. Choose another for the dataset.")
        members = await _members_of(sql, dataset_id)
        if members == set(order.accession_ids or ()):
            return []
        if members is not None and not replace:
            raise DatasetTaken(
                f"The dataset {dataset_id} exists, with other files. Choose another ID, or ask to replace them."
            )
        return await _enter(sql, orders, order, "create")

    return await _outcome(orders, dataset_id, await orders.database.transact(write, Lock.ORDERS.statement))


async def set_status(orders: Orders, dataset_id: str, action: Literal["release", "deprecate"]) -> DatasetOutcome:
    await require_standalone(orders.database)

    async def write(sql: Sql) -> Changes:
        if not (is_storable(dataset_id) and await sql.fetchval(_EXISTS, dataset_id)):
            raise NotFound(f"There is no dataset {dataset_id}.")
        return await _enter(sql, orders, DatasetOrder(type=action, dataset_id=dataset_id), action)

    return await _outcome(orders, dataset_id, await orders.database.transact(write, Lock.ORDERS.statement))


async def ids_matching(orders: Orders, wanted: Filter) -> list[str]:
    """Of the files that are ready or are about to be. The reads follow a file's way, so that none slips through."""
    pending = await PendingIds.read(orders.database)
    verified, ready = [
        await selection.matching(orders.database, wanted.model_copy(update={"state": state}))
        for state in (State.VERIFIED, State.READY)
    ]
    return list(filter(None, map(pending.id_of, ready + verified)))


async def _ids_of(orders: Orders, references: Sequence[str]) -> list[str]:
    """A file whose ID has only just been given counts too. The mapper waits for it to be ready."""
    database, pending = orders.database, await PendingIds.read(orders.database)
    known = {
        accession_id for (accession_id,) in await database.fetch(_PRESERVED, list(filter(is_storable, references)))
    }
    known |= set(pending.by_upload.values())

    async def id_of(reference: str) -> str:
        file = await lookup.find(database, orders.layout, reference)
        if file.erased_at:
            raise SdaError(f"{reference} is erased.")
        if not (accession_id := pending.id_of(file)):
            raise SdaError(f"{reference} is {file.state}, and has no accession ID.")
        return accession_id

    return list(dict.fromkeys([each if each in known else await id_of(each) for each in references]))


async def _members_of(sql: Sql, dataset_id: str) -> set[str] | None:
    """As they will be once every mapping has been applied. None if there is no such dataset."""
    if body := await sql.fetchval(_LAST_MAPPING, dataset_id):
        return set(DatasetOrder.model_validate_json(body).accession_ids or ())
    members = await sql.fetchval(_MEMBERS, dataset_id)
    return None if members is None else set(members)


async def _enter(sql: Sql, orders: Orders, order: DatasetOrder, action: str) -> Changes:
    await statements.execute(sql, entered := enter(order, None, orders.actor))
    await action_log.record(sql, orders.actor, f"{action} dataset", order.dataset_id)
    return entered


async def _outcome(orders: Orders, dataset_id: str, entered: Changes) -> DatasetOutcome:
    await orders.see_through(entered)
    [(status, file_count, waiting)] = await orders.database.fetch(_OUTCOME, dataset_id)
    return DatasetOutcome(id=dataset_id, status=status, file_count=file_count, waiting=waiting)
