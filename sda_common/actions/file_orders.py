"""Having files ingested and giving them their accession IDs, on a standalone node."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from uuid import UUID

from asyncpg import Record

from sda_common.actions import action_log
from sda_common.actions.file_actions import ActionResult
from sda_common.actions.own_orders import PENDING_ACCESSIONS, Orders, require_valid_id
from sda_common.central.messages import Accession, Ingest
from sda_common.database import statements
from sda_common.database.connection import Sql
from sda_common.database.locks import Lock
from sda_common.database.statements import Changes
from sda_common.files.records import COLUMNS, IS_IN_THE_INBOX, File
from sda_common.orders import enter
from sda_common.reports import statuses
from sda_common.standalone import require_standalone
from sda_common.states import State

_AT_ONCE = 1000
_LOOKS_BEFORE_TELLING = 10

_ON_THEIR_WAY = """
    SELECT count(*) FROM files WHERE id = ANY($1) AND (
        state IN ('submitted', 'archived') OR state = 'uploaded' AND EXISTS (
            SELECT FROM tasks WHERE status = 'open' AND kind = 'trigger' AND inbox_path = files.inbox_path
        )
    )
"""
_FILES = f"""
    SELECT {COLUMNS}, {statuses.STATUS} AS status, {IS_IN_THE_INBOX} AS is_in_the_inbox FROM files WHERE id = ANY($1)
"""
_TRIGGERED = "SELECT inbox_path FROM tasks WHERE status = 'open' AND kind = 'trigger' AND inbox_path = ANY($1)"
_PENDING = f"SELECT * FROM ({PENDING_ACCESSIONS}) AS pending WHERE inbox_path = ANY($1) OR accession_id = ANY($2)"
_TAKEN = """
    SELECT id, decrypted_sha256 FROM accessions WHERE id = ANY($1)
    UNION ALL SELECT id, NULL FROM datasets WHERE id = ANY($1)
    UNION ALL SELECT subject, NULL FROM tasks WHERE status = 'open' AND kind = 'mapping' AND subject = ANY($1)
"""


@dataclass(frozen=True)
class _Verdict:
    result: str
    order: Ingest | Accession | None = None
    is_refusal: bool = False


_Judge = Callable[[Sql, Sequence[File]], Awaitable[list[_Verdict]]]


async def ingest(orders: Orders, chosen: Sequence[File], *, dry_run: bool, by_name: bool) -> list[ActionResult]:
    """An upload that is known to be wrong, or has been cancelled, is taken only `by_name`."""

    async def judge(sql: Sql, files: Sequence[File]) -> list[_Verdict]:
        triggered = {path for (path,) in await sql.fetch(_TRIGGERED, [file.inbox_path for file in files])}
        return [_to_ingest(row, triggered, by_name) for row in await _as_they_are(sql, files)]

    return await _give(orders, "ingest", chosen, judge, dry_run)


def _to_ingest(row: Record, triggered: set[str], by_name: bool) -> _Verdict:
    file = File.of(row)
    if file.inbox_path in triggered or file.state in (State.SUBMITTED, State.ARCHIVED, State.VERIFIED, State.READY):
        return _Verdict("it has been submitted already")
    is_there = file.state == State.UPLOADED or (file.state == State.CANCELLED and row["is_in_the_inbox"])
    if not is_there or (row["status"] in ("refused", "cancelled", "replaced") and not by_name):
        return _Verdict(f"it is {row['status']}", is_refusal=by_name)
    return _Verdict("archive", Ingest(user=file.username, filepath=file.filepath, encrypted_checksums=file.encrypted))


async def until_verified(
    orders: Orders, chosen: Sequence[File], ids: Mapping[UUID, str], tell: Callable[[int], None]
) -> None:
    """Wait until none of the files is being archived or verified. If that takes long, `tell` gets their number once.

    The `ids` are checked first, so that nobody waits only to hear of a mistyped one.
    """
    for accession_id in ids.values():
        require_valid_id(accession_id)
    for look in count():
        if not (left := await orders.database.fetchval(_ON_THEIR_WAY, [file.id for file in chosen])):
            return
        if look == _LOOKS_BEFORE_TELLING:
            tell(left)
        await asyncio.sleep(min(0.02 * (look + 1), 2))


async def accession(
    orders: Orders, chosen: Sequence[File], ids: Mapping[UUID, str], *, dry_run: bool, by_name: bool
) -> list[ActionResult]:
    """The node makes up an ID for each file that has none in `ids`. Only files with the same content can share one."""
    for accession_id in ids.values():
        require_valid_id(accession_id)

    def id_for(file: File) -> str:
        return ids.get(file.id) or orders.settings.new_id(file.inbox_path, file.decrypted_sha256 or "")

    async def judge(sql: Sql, files: Sequence[File]) -> list[_Verdict]:
        # The tasks are read first. If finalize ends one meanwhile, the later reads have its outcome.
        pending = await sql.fetch(_PENDING, [file.inbox_path for file in files], list(map(id_for, files)))
        now = [File.of(row) for row in await _as_they_are(sql, files)]
        given = _Given(dict(map(tuple, await sql.fetch(_TAKEN, list(map(id_for, now))))))
        for each in pending:
            given.add(*each)
        return [given.judge(file, id_for(file), file.id in ids, by_name) for file in now]

    return await _give(orders, "accession", chosen, judge, dry_run)


@dataclass
class _Given:
    """The IDs that have been given, whether or not finalize has recorded them."""

    contents: dict[str, str | None]
    at_paths: dict[tuple[str, str | None], str] = field(default_factory=dict)

    def add(self, inbox_path: str, accession_id: str, sha256: str | None) -> None:
        self.contents.setdefault(accession_id, sha256)
        self.at_paths[inbox_path, sha256] = accession_id

    def judge(self, file: File, new_id: str, is_chosen: bool, by_name: bool) -> _Verdict:
        if has := file.accession_id or self.at_paths.get((file.inbox_path, file.decrypted_sha256)):
            return _Verdict(f"it has the ID {has}", is_refusal=is_chosen and has != new_id)
        if file.state != State.VERIFIED:
            return _Verdict(f"it is {file.state}, and only a verified file can get an ID", is_refusal=by_name)
        if self.contents.get(new_id, file.decrypted_sha256) != file.decrypted_sha256:
            return _Verdict(f"{new_id} is the ID of other content, or of a dataset", is_refusal=True)
        self.add(file.inbox_path, new_id, file.decrypted_sha256)
        order = Accession(
            user=file.username, filepath=file.filepath, accession_id=new_id, decrypted_checksums=file.decrypted
        )
        return _Verdict(f"get the ID {new_id}", order)


async def _as_they_are(sql: Sql, files: Sequence[File]) -> list[Record]:
    rows = {row["id"]: row for row in await sql.fetch(_FILES, [file.id for file in files])}
    return [rows[file.id] for file in files]


async def _give(
    orders: Orders, action: str, chosen: Sequence[File], judge: _Judge, dry_run: bool
) -> list[ActionResult]:
    await require_standalone(orders.database)

    async def write(files: Sequence[File], sql: Sql) -> tuple[list[_Verdict], Changes]:
        verdicts = await judge(sql, files)
        given = {file: each.order for file, each in zip(files, verdicts, strict=True) if each.order and not dry_run}
        entries = [enter(order, file.inbox_path, orders.actor) for file, order in given.items()]
        await statements.execute_together(sql, entries)
        await action_log.record_many(sql, orders.actor, f"{action} file", [file.id for file in given])
        return verdicts, [statement for entry in entries for statement in entry]

    results, entered = [], []
    for at in range(0, len(chosen), _AT_ONCE):
        files = chosen[at : at + _AT_ONCE]
        verdicts, entries = await orders.database.transact(partial(write, files), Lock.ORDERS.statement)
        results += [_result_of(file, verdict, dry_run) for file, verdict in zip(files, verdicts, strict=True)]
        entered += entries
    await orders.see_through(entered)
    return results


def _result_of(file: File, verdict: _Verdict, dry_run: bool) -> ActionResult:
    if not verdict.order:
        return ActionResult.about(file, f"left alone: {verdict.result}", refused=verdict.is_refusal)
    result = ActionResult.about(file, f"{'would' if dry_run else 'will'} {verdict.result}", changed=not dry_run)
    if isinstance(verdict.order, Accession):  # so that a script need not read it out of the sentence
        result.accession_id = verdict.order.accession_id
    return result
