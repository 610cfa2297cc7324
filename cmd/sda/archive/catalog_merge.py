"""Merging a catalog into a database that is empty or older, whole or not at all."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from importlib import resources
from itertools import islice
from pathlib import Path
from string import Template
from typing import Any
from uuid import UUID

import asyncpg

from sda.archive import catalog_reader, erasure
from sda.provisioning.database import migrate
from sda_common import pipeline, tasks
from sda_common.actions import action_log
from sda_common.concurrency import in_thread
from sda_common.database.connection import NO_TIME_LIMIT, Database, Sql, lift_time_limits
from sda_common.database.locks import Lock
from sda_common.errors import Outage, SdaError, describe
from sda_common.preservation import catalog, deletion
from sda_common.preservation.catalog import DatasetLine, End, ErasureLine, FileLine, FileRow, Start, Summary
from sda_common.preservation.storages import accept_database, protect_files_on_their_way
from sda_common.storage import has_storage, load_storage
from sda_common.storage.spellings import composed

_BATCH = 1000

_FILE_COLUMNS = list(FileRow.model_fields)
_TABLES = f"""
    CREATE TEMPORARY TABLE catalog_start (taken_at timestamptz, current_key text, actor text) ON COMMIT DROP;
    CREATE TEMPORARY TABLE catalog_storages ON COMMIT DROP AS
        SELECT name, identity, marked_at, sample_keys FROM storages LIMIT 0;
    CREATE TEMPORARY TABLE catalog_keys (LIKE keys) ON COMMIT DROP;
    CREATE TEMPORARY TABLE catalog_files ON COMMIT DROP AS SELECT {", ".join(_FILE_COLUMNS)} FROM files LIMIT 0;
    CREATE TEMPORARY TABLE catalog_headers (LIKE headers) ON COMMIT DROP;
    CREATE TEMPORARY TABLE catalog_copies ON COMMIT DROP AS
        SELECT file_id, storage, key, condition, size, created_at, checked_at FROM copies LIMIT 0;
    CREATE TEMPORARY TABLE catalog_datasets ON COMMIT DROP AS
        SELECT id, status, status_since, mapped_at FROM datasets LIMIT 0;
    CREATE TEMPORARY TABLE catalog_members (LIKE dataset_files) ON COMMIT DROP;
"""
# Storages are replaced one at a time, and a database from before the identities has files that the catalog has too.
_IS_OF_ANOTHER_NODE = """
    SELECT EXISTS (TABLE headers)
    AND NOT EXISTS (SELECT FROM storages JOIN catalog_storages USING (identity))
    AND NOT EXISTS (SELECT FROM files JOIN catalog_files USING (id))
"""
_MERGE = Template((resources.files(__package__) / "merge_catalog.sql").read_text()).substitute(
    columns=", ".join(_FILE_COLUMNS),
    new_columns=", ".join(f"excluded.{name}" for name in _FILE_COLUMNS),
    revoke_leases=tasks.revoke_leases("file_id IN (SELECT id FROM taken)"),
    archive=tasks.add_for_files(pipeline.ARCHIVE, "state = 'submitted' AND id IN (SELECT id FROM taken)"),
    verify=tasks.add_for_files(pipeline.VERIFY, "state = 'archived' AND id IN (SELECT id FROM taken)"),
    clear=deletion.clear_uploads("accession_id IN (SELECT accession_id FROM dataset_files)"),
)
_OUTCOME = "SELECT (SELECT count(*) FROM taken), ARRAY(TABLE conflicts)"
_CATALOG_IDENTITY = "SELECT identity::text FROM storages WHERE name = 'catalog' AND marked_at IS NOT NULL"
_IS_KNOWN = "SELECT true FROM stored_catalogs WHERE name = $1"


class Restoration(Summary):
    taken: int
    """How many files the database lacked, or knew less of."""
    conflicts: list[UUID]
    """Files that the database has with another body or accession ID. They are left as they are."""
    unfinished: str | None = None
    """Why this catalog may not be the last one to merge."""


async def restore(database: Database, environment: Mapping[str, str], path: Path | None, actor: str) -> Restoration:
    """Without a `path`, take the newest catalog in their storage, whatever its identity: the database may be new."""
    await migrate(database, environment)
    with tempfile.TemporaryDirectory() as folder:
        path = path or await in_thread(_fetch_newest, environment, Path(folder))
        try:
            result = await database.transact(lambda sql: _merge(sql, path, actor), _TABLES)
        except (
            asyncpg.IntegrityConstraintViolationError,
            asyncpg.CardinalityViolationError,
            asyncpg.DataError,
        ) as error:
            raise SdaError(f"{path} contradicts itself: {error.args[0]}") from error
    result.unfinished = await _newer_catalog(database, environment, result)
    if not result.unfinished:
        await database.transact(accept_database)
    return result


async def _merge(sql: Sql, path: Path, actor: str) -> Restoration:
    await lift_time_limits(sql)
    await sql.execute(Lock.DATASETS.statement, timeout=NO_TIME_LIMIT)  # as an erasure does
    summary, erasures = await _load(sql, path, actor)
    if await sql.fetchval(_IS_OF_ANOTHER_NODE, timeout=NO_TIME_LIMIT):
        raise SdaError(f"{path} is the catalog of another node: it has no storage and no file in common with this one.")
    await sql.execute(_MERGE, timeout=NO_TIME_LIMIT)
    await erasure.repeat(sql, erasures)
    await protect_files_on_their_way(sql)
    await action_log.record(sql, actor, "restore catalog", path.name)
    [(taken, conflicts)] = await sql.fetch(_OUTCOME)
    return Restoration(**dict(summary), taken=taken, conflicts=conflicts)


async def _load(sql: Sql, path: Path, actor: str) -> tuple[Summary, list[ErasureLine]]:
    lines, erasures = catalog_reader.read(path), []
    while batch := list(islice(lines, _BATCH)):
        await _load_files(sql, [line for line in batch if isinstance(line, FileLine)])
        for line in batch:
            match line:
                case Start(taken_at=taken_at):
                    await _copy(sql, "start", [(taken_at, line.current_key, actor)])
                    await _copy(sql, "storages", [tuple(vars(each).values()) for each in line.storages])
                    await _copy(sql, "keys", [(each.id, each.published_at, each.retired_at) for each in line.keys])
                case ErasureLine():
                    erasures.append(line)
                case DatasetLine():
                    await _copy(sql, "datasets", [(line.id, line.status, line.status_since, line.mapped_at)])
                    await _copy(sql, "members", [(line.id, accession_id) for accession_id in line.accession_ids])
                case End():
                    summary = Summary(taken_at=taken_at, files=line.files, datasets=line.datasets)
    return summary, erasures


async def _load_files(sql: Sql, lines: Sequence[FileLine]) -> None:
    for line in lines:  # a catalog of version 1 has the name as it was spelt in the inbox
        line.inbox_path = composed(line.inbox_path)
    await _copy(sql, "files", ([vars(line)[name] for name in _FILE_COLUMNS] for line in lines))
    await _copy(sql, "headers", ((line.id, line.header, line.key_id, line.resealed) for line in lines))
    copies = (
        (line.id, copy.storage, copy.key, copy.condition, line.body_size, copy.created_at, copy.checked_at)
        for line in lines
        for copy in line.recorded_copies()
    )
    await _copy(sql, "copies", copies)


async def _copy(sql: Sql, table: str, rows: Iterable[Sequence[Any]]) -> None:
    await sql.copy_records_to_table(f"catalog_{table}", records=rows)


def _fetch_newest(environment: Mapping[str, str], folder: Path) -> Path:
    with closing(load_storage("catalog", environment)) as storage:
        if name := catalog_reader.newest_name(storage):
            return catalog_reader.download(storage, name, folder)
        raise SdaError(f"There is no catalog in {storage.location}.")


async def _newer_catalog(database: Database, environment: Mapping[str, str], merged: Summary) -> str | None:
    """Merging the wrong catalog must not end the wait of a database that is older than the archive."""
    identity = await database.fetchval(_CATALOG_IDENTITY)
    if not has_storage("catalog", environment):
        return identity and "Whether there is a newer catalog cannot be told: SDA_CATALOG_LOCATION is not set."
    try:
        with closing(load_storage("catalog", environment)) as storage:
            if identity:
                storage.expect(identity)
            newest = await in_thread(catalog_reader.newest_name, storage)
    except Outage as outage:
        return f"Whether there is a newer catalog cannot be told: {describe(outage)}"
    if newest and newest > catalog.name_of(merged.taken_at) and not await database.fetchval(_IS_KNOWN, newest):
        return f"There is a newer catalog, {newest}. To merge it, run `sda catalog restore` with no file."
    return None
