"""Erasing files: the one way in which a body or a header that has had an accession ID is destroyed.

The header goes at once. The daemons then remove the copies, the upload and the catalogs' lines, and each adds what it
has removed to the receipt.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import partial
from uuid import UUID

from sda_common import tasks
from sda_common.actions import action_log, file_actions
from sda_common.database import statements
from sda_common.database.connection import Database, Sql
from sda_common.database.locks import Lock
from sda_common.errors import SdaError
from sda_common.files import changes, records
from sda_common.files.records import COLUMNS, ERASED_IDS, File
from sda_common.preservation import copies, deletion, receipts
from sda_common.preservation.catalog import ErasureLine
from sda_common.preservation.copies import Copy
from sda_common.preservation.receipts import Receipt
from sda_common.preservation.storages import refuse_if_older, sample_again
from sda_common.reports import lookup
from sda_common.reports.lookup import FileView
from sda_common.states import Canceller, State
from sda_common.storage.layout import InboxLayout, body_prefix

_WITH_THE_ID = f"SELECT {COLUMNS} FROM files WHERE accession_id = $1 ORDER BY created_at"
_MARK = (
    "UPDATE files SET erased_at = coalesce($2, clock_timestamp()), erased_by = $3, erased_because = $4 WHERE id = $1"
)
_FORGET_BODY = "UPDATE files SET body_size = NULL, body_sha256 = NULL, body_seal = NULL WHERE id = $1"
_DROP_HEADER = "DELETE FROM headers WHERE file_id = $1 RETURNING true"
_LEAVE_DATASETS = """
    DELETE FROM dataset_files WHERE accession_id = $1
    AND NOT EXISTS (SELECT FROM files WHERE accession_id = $1 AND state = 'ready') RETURNING dataset_id
"""
_STORAGES_WITHOUT_A_COPY = """
    SELECT name FROM storages WHERE role IN ('archive', 'backup') AND marked_at IS NOT NULL AND NOT read_only
    AND (location IS NOT NULL OR $2) AND name NOT IN (SELECT storage FROM copies WHERE file_id = $1)
"""
_CLEAR = deletion.clear_uploads("id = $1", erased=True)
# An upload may have had to stay for the sake of the file that is now erased.
_TRY_KEPT_UPLOADS = """
    UPDATE tasks SET due_at = clock_timestamp()
    WHERE status = 'open' AND kind = 'clear' AND error_code = 'upload_kept' AND owner = $1
"""
_BEYOND_REACH = """
    SELECT 'body', storage, key, 'the storage is read-only' FROM copies JOIN storages ON name = storage
    WHERE file_id = $1 AND read_only
    UNION ALL
    SELECT 'file', imported_from, '', 'its row there, its upload, and any copy that was not imported' FROM files
    WHERE id = $1 AND imported_from IS NOT NULL
    UNION ALL
    SELECT 'file', 'an export', to_char(at AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US"Z"'),
        'by ' || actor || ', ' || detail
    FROM events WHERE file_id = $1 AND event = 'exported'
    UNION ALL
    SELECT DISTINCT 'file', 'downloads by requesters', detail, 'the node does not see what is downloaded'
    FROM (
        SELECT dataset_id AS detail FROM dataset_files JOIN files USING (accession_id) WHERE files.id = $1
        UNION SELECT detail FROM events WHERE file_id = $1 AND event = 'mapped'
    ) AS memberships JOIN datasets ON datasets.id = detail WHERE status <> 'registered'
    UNION ALL
    SELECT 'header', 'backups of the database', '', 'also its write-ahead log, and catalogs that were saved elsewhere'
    FROM headers WHERE file_id = $1
"""
_TWINS = """
    SELECT erased.id, other.id FROM files AS erased JOIN files AS other USING (decrypted_sha256)
    WHERE erased.id = ANY($1) AND other.id <> ALL($1) AND other.body_sha256 IS NOT NULL
    UNION
    SELECT erased.id, other.id FROM files AS erased JOIN files AS other USING (body_sha256)
    WHERE erased.id = ANY($1) AND other.id <> ALL($1)
"""
# The operator is told to delete the file's objects from a read-only storage, which is known by some of its objects.
_SAMPLED = "SELECT name FROM storages JOIN copies ON storage = name WHERE file_id = $1 AND key = ANY(sample_keys)"
_RESTORE_ROW = """
    INSERT INTO files (id, username, filepath, inbox_path, size, encrypted_sha256, state, correlation_id)
    VALUES ($1, $2, $3, $4, $5, $6, 'uploaded', '') ON CONFLICT DO NOTHING
"""
_RESTORE_ID = "UPDATE files SET accession_id = coalesce(accession_id, $2) WHERE id = $1"
_RESTORE_LINE = """
    INSERT INTO receipt_lines (file_id, at, is_removed, what, place, key, detail) VALUES ($1, $2, $3, $4, $5, $6, $7)
    ON CONFLICT DO NOTHING
"""


class Plan(FileView):
    """What an erasure of the file would take."""

    datasets: list[str]
    copies: list[Copy]


async def named(database: Database, layout: InboxLayout, references: Iterable[str]) -> list[File]:
    """An accession ID stands for every file that has it, since they all hold the same content."""
    chosen: dict[UUID, File] = {}
    for reference in references:
        first = await lookup.find(database, layout, reference)
        if first.accession_id in (reference, reference.upper()):
            chosen |= {row["id"]: File.of(row) for row in await database.fetch(_WITH_THE_ID, first.accession_id)}
        else:
            file = await lookup.find(database, layout, reference, only_one=True)
            chosen[file.id] = file
    return list(chosen.values())


async def plan(database: Database, chosen: Sequence[File]) -> list[Plan]:
    await refuse_if_older(database, "erased")
    return [
        Plan(
            **dict(FileView.of(file)),
            datasets=await database.run(partial(records.datasets_of, file=file)),
            copies=await copies.recorded(database, file.id),
        )
        for file in chosen
    ]


async def erase(database: Database, shown: Sequence[File], reason: str, actor: str) -> None:
    """Remove the headers and give up the copies of all these files, or of none."""

    async def write(sql: Sql) -> None:
        await refuse_if_older(sql, "erased")
        await _note_twins(sql, shown)
        for seen in sorted(shown, key=lambda file: file.id):
            file = await records.get(sql, seen.id, lock=True)
            if file is None or file.accession_id != seen.accession_id:
                raise SdaError(f"{seen.id} has just been given an accession ID. Nothing was erased.")
            if file.erased_at is None:
                await _note_what_is_beyond_reach(sql, file)
                await _erase_one(sql, file, reason, actor)
                await action_log.record(sql, actor, "erase file", f"{file.id}: {reason}")

    # The lock holds off mappings, and a catalog that is begun from now on waits for the commit.
    await database.transact(write, Lock.DATASETS.statement)


async def repeat(sql: Sql, lines: Sequence[ErasureLine]) -> None:
    """Erase the files of a catalog's erasures that this database, an empty or an older one, does not have as erased."""
    for line in lines:
        await sql.execute(
            _RESTORE_ROW, line.id, line.username, line.filepath, line.inbox_path, line.size, line.encrypted_sha256
        )
        file = await records.get(sql, line.id, lock=True)
        if file and file.erased_at is None:
            await sql.executemany(_RESTORE_LINE, [(line.id, *vars(each).values()) for each in line.receipt])
            for copy in line.copies:
                await copies.record_as_unwanted(sql, Copy(line.id, copy.storage, copy.key))
            await _erase_one(sql, file, line.erased_because or "", line.erased_by or "", line.erased_at)
            await sql.execute(_RESTORE_ID, line.id, line.accession_id)
    await sql.execute(f"DELETE FROM dataset_files WHERE accession_id IN ({ERASED_IDS})")


async def wait_for_the_daemons(database: Database, erased: Sequence[File], seconds: float) -> list[Receipt]:
    """Returns when nothing is pending, or once nothing more has been removed for `seconds`."""
    left, deadline = None, 0.0
    while True:
        found = await receipts.of(database, [file.id for file in erased])
        if (progress := [(len(each.removed), len(each.pending)) for each in found]) != left:
            left, deadline = progress, time.monotonic() + seconds
        if not any(each.pending for each in found) or time.monotonic() >= deadline:
            return found
        await asyncio.sleep(0.2)


async def _note_what_is_beyond_reach(sql: Sql, file: File) -> None:
    for what, place, key, why in await sql.fetch(_BEYOND_REACH, file.id):
        await receipts.beyond_reach(sql, file.id, what, place, key, why)


async def _note_twins(sql: Sql, erased: Sequence[File]) -> None:
    for file_id, twin in await sql.fetch(_TWINS, [file.id for file in erased]):
        why = "it has the same content, and was not named"
        await receipts.beyond_reach(sql, file_id, "content", "another file", str(twin), why)


async def _erase_one(sql: Sql, file: File, reason: str, actor: str, earlier: datetime | None = None) -> None:
    """`earlier` is the time of an erasure that is being repeated."""
    await sql.execute(_MARK, file.id, earlier, actor, reason)
    erased = await records.get(sql, file.id)
    assert erased
    if file.state != State.CANCELLED:
        await statements.execute(sql, await changes.cancel(sql, erased, Canceller.OPERATOR, file.correlation_id))
    await sql.execute(_FORGET_BODY, file.id)
    await sql.execute(tasks.revoke_leases("file_id = $1"), file.id)  # or a repair that is under way could record a copy
    if await sql.fetchval(_DROP_HEADER, file.id):
        await receipts.removed(sql, file.id, "header", "database")
    for (dataset_id,) in await sql.fetch(_LEAVE_DATASETS, file.accession_id):
        await file_actions.note(sql, file, "unmapped", dataset_id, actor)
    # These records make the janitor look there too. A restored database does not know yet which storages are in use.
    for (name,) in await sql.fetch(_STORAGES_WITHOUT_A_COPY, file.id, earlier is not None):
        await copies.record_as_unwanted(sql, Copy(file.id, name, body_prefix(file.id)))
    await statements.execute(sql, changes.discard_body(erased))
    for (name,) in await sql.fetch(_SAMPLED, file.id):
        await sample_again(sql, name)
    await sql.execute(_CLEAR, file.id)
    await sql.execute(_TRY_KEPT_UPLOADS, file.username)
    await file_actions.note(sql, file, "erased", reason, actor)
