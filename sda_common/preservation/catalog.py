"""The catalog: all that it takes to read the archive, as JSON Lines. docs/reference/catalog.md has the format."""

import base64
import hashlib
import json
import re
import tempfile
from datetime import UTC, datetime
from typing import Annotated, BinaryIO, Literal
from uuid import UUID

from asyncpg import Record
from pydantic import Base64Bytes, BaseModel, Field

from sda_common.concurrency import in_thread
from sda_common.database.connection import Database, Sql, own_file_errors, paged
from sda_common.database.locks import Lock
from sda_common.preservation.storages import Storages
from sda_common.states import Condition, DatasetStatus, State
from sda_common.storage import bodies
from sda_common.storage.base import CHUNK_SIZE, Storage
from sda_common.storage.bodies import Body, Place
from sda_common.storage.digests import Digests

VERSION = 2
_NAME_FORMAT = "catalog-%Y%m%dT%H%M%S.%fZ.jsonl"
_NAME = re.compile(r"catalog-\d{8}T\d{6}\.\d{6}Z\.jsonl")


class StorageRow(BaseModel):
    name: str
    identity: UUID
    marked_at: datetime | None
    sample_keys: list[str] = []


class KeyRow(BaseModel):
    id: str
    published_at: datetime
    retired_at: datetime | None


class CopyRow(BaseModel):
    storage: str
    key: str
    condition: Condition
    created_at: datetime
    checked_at: datetime | None


class Start(BaseModel):
    type: Literal["fega-sda-catalog"] = "fega-sda-catalog"
    version: int = VERSION
    taken_at: datetime
    current_key: str | None
    storages: list[StorageRow] = []
    keys: list[KeyRow] = []


class FileRow(BaseModel):
    """Named as the columns of `files` are."""

    id: UUID
    accession_id: str | None
    may_have_accession: bool = False
    imported_from: str | None = None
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
    encrypted_sha256: str | None
    body_size: int
    body_sha256: str
    body_seal: str | None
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
    copies: list[CopyRow] | None = None

    def recorded_copies(self) -> list[CopyRow]:
        """Version 1 has no list: there, both copies lie under the key `body`."""
        if self.copies is not None:
            return self.copies
        times = {"created_at": self.created_at, "checked_at": self.checked_at or self.state_since}
        conditions = {"archive": self.archive_copy, "backup": self.backup_copy}
        return [
            CopyRow(storage=name, key=self.body, condition=condition, **times)
            for name, condition in conditions.items()
            if condition not in (None, Condition.PENDING)
        ]


class ReceiptRow(BaseModel):
    at: datetime
    is_removed: bool
    what: str
    place: str
    key: str
    detail: str | None


class ErasureLine(BaseModel):
    """Stands for an erased file, so that no older database, catalog or import brings it back."""

    type: Literal["erasure"] = "erasure"
    id: UUID
    accession_id: str | None
    username: str
    filepath: str
    inbox_path: str
    size: int | None
    encrypted_sha256: str | None
    erased_at: datetime
    erased_by: str | None
    erased_because: str | None
    receipt: list[ReceiptRow]
    copies: list[CopyRow] = []
    """Those that had yet to be deleted."""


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


Line = Annotated[Start | FileLine | ErasureLine | DatasetLine | End, Field(discriminator="type")]


class Summary(BaseModel):
    taken_at: datetime
    files: int
    datasets: int


_SNAPSHOT = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
_START = """
    SELECT (SELECT key_id FROM rotations ORDER BY started_at DESC LIMIT 1),
        (SELECT coalesce(json_agg(storages), '[]') FROM storages WHERE marked_at IS NOT NULL OR sample_keys <> '{}'),
        (SELECT coalesce(json_agg(keys), '[]') FROM keys)
"""
_FILES = f"""
    SELECT {", ".join(FileRow.model_fields)}, key_id, resealed, header, (
        SELECT coalesce(json_agg(copies ORDER BY storage, condition, created_at DESC), '[]') FROM copies
        WHERE copies.file_id = id AND condition <> 'pending' AND NOT unwanted
    ) AS copies
    FROM files JOIN headers ON file_id = id
    WHERE id > $1 AND file_id > $1
    AND (state NOT IN ('rejected', 'cancelled') OR accession_id IS NOT NULL OR may_have_accession)
    ORDER BY id LIMIT 200
"""
_ERASURES = """
    SELECT id, accession_id, username, filepath, inbox_path, size, erased_at, erased_by, erased_because,
        coalesce(encrypted_sha256, announced_sha256) AS encrypted_sha256,
        (SELECT coalesce(json_agg(receipt_lines ORDER BY at), '[]') FROM receipt_lines WHERE file_id = id) AS receipt,
        (SELECT coalesce(json_agg(copies), '[]') FROM copies WHERE file_id = id AND condition <> 'pending') AS copies
    FROM files WHERE erased_at IS NOT NULL ORDER BY erased_at
"""
_DATASETS = """
    SELECT id, status, status_since, mapped_at,
        ARRAY(SELECT accession_id FROM dataset_files WHERE dataset_id = id ORDER BY 1) AS accession_ids
    FROM datasets WHERE id > $1 ORDER BY id LIMIT 1
"""
_STORED = "INSERT INTO stored_catalogs (name, taken_at) VALUES ($1, $2) ON CONFLICT DO NOTHING"


async def write(database: Database, output: BinaryIO) -> Summary:
    """The catalog of one moment, while the node goes on working."""
    # Every erasure and change to a dataset with an earlier time than this has been committed, and so is in the catalog.
    taken_at = await database.transact(lambda sql: sql.fetchval("SELECT clock_timestamp()"), Lock.DATASETS.statement)

    async def whole(sql: Sql) -> Summary:
        output.seek(0)
        output.truncate()
        sha256, counts = hashlib.sha256(), {"files": 0, "datasets": 0}

        def add(line: BaseModel) -> None:
            sha256.update(text := encode(line))
            with own_file_errors():
                output.write(text)

        [(current_key, storages, keys)] = await sql.fetch(_START)
        add(Start(taken_at=taken_at, current_key=current_key, storages=json.loads(storages), keys=json.loads(keys)))
        async for row in paged(sql, _FILES, UUID(int=0)):
            add(_file_line(row))
            counts["files"] += 1
        for erasure in await erasures(sql):
            add(erasure)
        async for row in paged(sql, _DATASETS, ""):
            add(DatasetLine(**row))
            counts["datasets"] += 1
        add(End(**counts, sha256=sha256.hexdigest()))
        return Summary(taken_at=taken_at, **counts)

    return await database.transact(whole, _SNAPSHOT)


async def store(storages: Storages) -> tuple[str, Summary]:
    """Write the catalog to the catalogs' storage, read it back, and return its name there."""
    await storages.check("catalog", writing=True)
    await storages.stamp("catalog")  # which an older database cannot do: its catalog would pass for the newest
    with tempfile.TemporaryFile() as spool:
        summary = await write(storages.database, spool)
        await put(storages["catalog"], name := name_of(summary.taken_at), spool)
    await storages.database.execute(_STORED, name, summary.taken_at)
    return name, summary


async def put(storage: Storage, name: str, spool: BinaryIO) -> None:
    """Store what has been written to the spool, and read it back."""
    size, digests = spool.tell(), Digests()
    spool.seek(0)
    chunks = (memoryview(chunk) for chunk in iter(lambda: spool.read(CHUNK_SIZE), b""))
    await in_thread(storage.write, name, size, digests.passing(chunks))
    await in_thread(bodies.examine, Place(storage, name), Body(size, digests.sha256), iter)


async def erasures(database: "Database | Sql") -> list[ErasureLine]:
    return [
        ErasureLine(**dict(row, receipt=json.loads(row["receipt"]), copies=json.loads(row["copies"])))
        for row in await database.fetch(_ERASURES)
    ]


def encode(line: BaseModel) -> bytes:
    return line.model_dump_json().encode() + b"\n"


def name_of(taken_at: datetime) -> str:
    return taken_at.strftime(_NAME_FORMAT)


def time_of(name: str) -> datetime:
    return datetime.strptime(name, _NAME_FORMAT).replace(tzinfo=UTC)


def names_in(storage: Storage) -> list[str]:
    """Oldest first, since a catalog's name holds the time at which it was taken."""
    return sorted(entry.key for entry in storage.scan("catalog-").entries if _NAME.fullmatch(entry.key))


def _file_line(row: Record) -> FileLine:
    copies = json.loads(row["copies"])
    body = copies[0]["key"] if copies else ""
    return FileLine(**dict(row, header=base64.b64encode(row["header"]), copies=copies), body=body)
