"""Erasing files: the one way in which a body or a header that has had an accession ID is destroyed."""

import asyncio
import time
from collections.abc import Sequence

from sda_common import tasks
from sda_common.actions import action_log, file_actions
from sda_common.database import statements
from sda_common.database.connection import Database, Sql
from sda_common.errors import DatabaseIsOlder, SdaError
from sda_common.files import changes, records
from sda_common.files.records import File
from sda_common.preservation import copies
from sda_common.preservation.copies import Copy
from sda_common.reports.lookup import FileView
from sda_common.states import Canceller, State
from sda_common.storage.layout import body_prefix

_MARK = """
    UPDATE files SET erased_at = clock_timestamp(), body_size = NULL, body_sha256 = NULL, body_seal = NULL WHERE id = $1
"""
_STORAGES_WITHOUT_A_COPY = """
    SELECT name FROM storages WHERE role IN ('archive', 'backup') AND marked_at IS NOT NULL
    AND name NOT IN (SELECT storage FROM copies WHERE file_id = $1)
"""
_REMAINING = "SELECT count(*) FROM copies WHERE file_id = ANY($1)"


class Erasure(FileView):
    """The file as it was before."""

    copies: list[Copy]
    remaining: Sequence[Copy] = ()
    """The copies that the daemons have yet to delete."""


async def plan(database: Database, chosen: Sequence[File]) -> list[Erasure]:
    """What would go. Raises if any of the files cannot be erased."""
    for file in chosen:
        await database.run(lambda sql: _require_erasable(sql, file))  # noqa: B023
    return [Erasure(**dict(FileView.of(file)), copies=await copies.recorded(database, file.id)) for file in chosen]


async def erase(database: Database, shown: Sequence[File], reason: str, actor: str) -> None:
    """Remove the headers and give up the copies of all these files, or of none."""

    async def write(sql: Sql) -> None:
        for seen in sorted(shown, key=lambda file: file.id):
            file = await records.get(sql, seen.id, lock=True)
            if file is None or file.accession_id != seen.accession_id:
                raise SdaError(f"{seen.id} has just been given an accession ID. Nothing was erased.")
            await _require_erasable(sql, file)
            if file.erased_at is None:
                await _erase_one(sql, file, reason, actor)

    await database.transact(write)


async def wait_for_the_daemons(database: Database, erased: Sequence[Erasure], seconds: float) -> list[Erasure]:
    """Ingest and the janitor delete the copies. This gives up once none has gone for `seconds`."""
    ids, left, deadline = [each.id for each in erased], None, 0.0
    while (count := await database.fetchval(_REMAINING, ids)) and (count != left or time.monotonic() < deadline):
        if count != left:
            left, deadline = count, time.monotonic() + seconds
        await asyncio.sleep(0.2)
    return [each.model_copy(update={"remaining": await copies.recorded(database, each.id)}) for each in erased]


async def _require_erasable(sql: Sql, file: File) -> None:
    if await sql.fetchval("SELECT database_is_older()"):
        raise DatabaseIsOlder("Nothing is erased until that has been seen to: run `sda doctor`.")
    try:
        if file.state == State.READY:
            await changes.require_no_dataset(sql, file)
    except changes.InDataset as why:
        raise SdaError(f"{file.id} cannot be erased: {why}. Nothing was erased.") from None


async def _erase_one(sql: Sql, file: File, reason: str, actor: str) -> None:
    if file.state != State.CANCELLED:
        await statements.execute(sql, await changes.cancel(sql, file, Canceller.OPERATOR, file.correlation_id))
    await sql.execute(_MARK, file.id)
    await sql.execute(tasks.revoke_leases("file_id = $1"), file.id)  # or a repair that is under way could record a copy
    await statements.execute(sql, changes.drop_header(file))
    for (name,) in await sql.fetch(_STORAGES_WITHOUT_A_COPY, file.id):  # this makes the janitor look there too
        await copies.record_as_unwanted(sql, Copy(file.id, name, body_prefix(file.id)))
    erased = await records.get(sql, file.id)
    assert erased
    await statements.execute(sql, changes.discard_body(erased))
    await file_actions.note(sql, file, "erased", reason, actor)
    await action_log.record(sql, actor, "erase file", f"{file.id}: {reason}")
