"""Looking at datasets."""

from datetime import datetime

from pydantic import BaseModel

from sda_common.database.connection import Database
from sda_common.errors import printable
from sda_common.files.records import COLUMNS, File
from sda_common.reports.lookup import FileView, NotFound
from sda_common.states import DatasetStatus

_SELECT = """
    SELECT id, status, status_since, mapped_at, (
        SELECT count(*) FROM dataset_files WHERE dataset_id = page.id
    ) AS file_count, (
        SELECT reason FROM tasks WHERE subject = page.id AND status = 'open' AND error_code = 'mapping_waits'
        AND journal_id > mapping_order ORDER BY journal_id DESC LIMIT 1
    ) AS waiting FROM ({}) AS page ORDER BY id DESC
"""
_LIST = _SELECT.format("SELECT * FROM datasets ORDER BY id DESC LIMIT $1 OFFSET $2")
_ONE = _SELECT.format("SELECT * FROM datasets WHERE id = $1")
_FILES = f"""
    SELECT {COLUMNS} FROM dataset_files JOIN files USING (accession_id) WHERE dataset_id = $1 AND state = 'ready'
    ORDER BY accession_id, created_at LIMIT $2 OFFSET $3
"""


class Dataset(BaseModel):
    id: str
    status: DatasetStatus
    status_since: datetime
    mapped_at: datetime | None
    file_count: int
    """Of accession IDs. Uploads with the same content share one."""
    waiting: str | None
    """What a newer mapping is waiting for."""


class DatasetReport(Dataset):
    files: list[FileView]


async def list_datasets(database: Database, limit: int | None, offset: int) -> list[Dataset]:
    return [Dataset(**row) for row in await database.fetch(_LIST, limit, offset)]


async def get(database: Database, dataset_id: str) -> Dataset:
    given = printable(dataset_id).strip()
    for spelling in dict.fromkeys([given, given.upper()]):  # an imported ID may have small letters
        for row in await database.fetch(_ONE, spelling):
            return Dataset(**row)
    raise NotFound(f"There is no dataset {dataset_id}.")


async def report(database: Database, dataset_id: str, limit: int | None, offset: int) -> DatasetReport:
    dataset = await get(database, dataset_id)
    rows = await database.fetch(_FILES, dataset.id, limit, offset)
    return DatasetReport(**dict(dataset), files=[FileView.of(File.of(row)) for row in rows])
