"""The catalog: all that it takes to read the archive, as JSON Lines. docs/preservation.md has the format."""

import base64
import hashlib
import tempfile
from datetime import datetime
from typing import Annotated, BinaryIO, Literal
from uuid import UUID

from pydantic import Base64Bytes, BaseModel, Field

from sda_common.concurrency import in_thread
from sda_common.database.connection import Database, Sql, own_file_errors, paged
from sda_common.states import Condition, DatasetStatus, State
from sda_common.storage.base import CHUNK_SIZE, Storage
from sda_common.storage.layout import body_key

VERSION = 1


class Start(BaseModel):
    type: Literal["fega-sda-catalog"] = "fega-sda-catalog"
    version: int = VERSION
    taken_at: datetime
    current_key: str | None


class FileRow(BaseModel):
    """Named as the columns of `files` are."""

    id: UUID
    accession_id: str | None
    username: str
    filepath: str
    inbox_path: str
    correlation_id: str
    created_at: datetime
    state: State
    state_since: datetime
    error_code: str | None
    reason: str | None
    size: int
    encrypted_sha256: str
    body_size: int
    body_sha256: str
    body_seal: str
    decrypted_size: int | None
    decrypted_sha256: str | None
    decrypted_md5: str | None
    findings: str | None
    archive_copy: Condition
    backup_copy: Condition | None
    checked_at: datetime | None
    decrypt_fault: str | None
    inbox_cleared: bool


class FileLine(FileRow):
    type: Literal["file"] = "file"
    body: str
    key_id: str
    resealed: bool
    header: Base64Bytes


class DatasetLine(BaseModel):
    type: Literal["dataset"] = "dataset"
    id: str
    status: DatasetStatus
    status_since: datetime
    mapped_at: datetime | None
    accession_ids: list[str]


class End(BaseModel):
    type: Literal["end"] = "end"
    files: int
    datasets: int
    sha256: str
    """Of all the lines before this one."""


Line = Annotated[Start | FileLine | DatasetLine | End, Field(discriminator="type")]


class Summary(BaseModel):
    taken_at: datetime
    files: int
    datasets: int


_SNAPSHOT = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
_START = "SELECT now() AS taken_at, (SELECT key_id FROM rotations ORDER BY started_at DESC LIMIT 1) AS current_key"
_FILES = f"""
    SELECT {", ".join(FileRow.model_fields)}, key_id, resealed, header FROM files JOIN headers ON file_id = id
    WHERE id > $1 AND file_id > $1 AND (state NOT IN ('rejected', 'cancelled') OR accession_id IS NOT NULL)
    ORDER BY id LIMIT 200
"""
_DATASETS = """
    SELECT id, status, status_since, mapped_at,
        ARRAY(SELECT accession_id FROM dataset_files WHERE dataset_id = id ORDER BY 1) AS accession_ids
    FROM datasets WHERE id > $1 ORDER BY id LIMIT 1
"""
_STORED = "INSERT INTO catalogs (name, taken_at) VALUES ($1, $2) ON CONFLICT DO NOTHING"


async def write(database: Database, output: BinaryIO) -> Summary:
    """The catalog of one moment, while the node goes on working."""

    async def whole(sql: Sql) -> Summary:
        output.seek(0)
        output.truncate()
        sha256, counts = hashlib.sha256(), {"files": 0, "datasets": 0}

        def put(line: BaseModel) -> None:
            sha256.update(text := line.model_dump_json().encode() + b"\n")
            with own_file_errors():
                output.write(text)

        put(start := Start(**(await sql.fetch(_START))[0]))
        async for row in paged(sql, _FILES, UUID(int=0)):
            put(FileLine(**dict(row, header=base64.b64encode(row["header"])), body=body_key(row["id"])))
            counts["files"] += 1
        async for row in paged(sql, _DATASETS, ""):
            put(DatasetLine(**row))
            counts["datasets"] += 1
        put(End(**counts, sha256=sha256.hexdigest()))
        return Summary(taken_at=start.taken_at, **counts)

    return await database.transact(whole, _SNAPSHOT)


async def store(database: Database, storage: Storage) -> tuple[str, Summary]:
    """Write the catalog to the catalogs' storage, and return its name there."""
    with tempfile.TemporaryFile() as spool:
        summary = await write(database, spool)
        name, size = f"catalog-{summary.taken_at:%Y%m%dT%H%M%S.%f}Z.jsonl", spool.tell()
        spool.seek(0)
        chunks = (memoryview(chunk) for chunk in iter(lambda: spool.read(CHUNK_SIZE), b""))
        await in_thread(storage.write, name, size, chunks)
    await database.execute(_STORED, name, summary.taken_at)
    return name, summary
