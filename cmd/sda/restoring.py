"""Loading a catalog into an empty database, whole or not at all."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path

import asyncpg
from pydantic import TypeAdapter, ValidationError

from sda.provisioning.database import migrate
from sda_common.database import outbox
from sda_common.database.connection import Database, Sql, own_file_errors
from sda_common.errors import SdaError, complaint
from sda_common.messaging.messages import Discard
from sda_common.operations import action_log
from sda_common.operations.catalog import VERSION, DatasetLine, End, FileLine, FileRow, Line, Start, Summary
from sda_common.states import State

_BATCH = 200
_LINE: TypeAdapter[Line] = TypeAdapter(Line)

_HAS_CONTENT = "SELECT EXISTS (TABLE files) OR EXISTS (TABLE datasets)"
# These let a file begin only at the beginning. Turning them off also locks the table until the commit.
_TRIGGERS = "ALTER TABLE files {0} TRIGGER guard_state, {0} TRIGGER log_state"
_ACCESSIONS = "INSERT INTO accessions SELECT * FROM unnest($1::text[], $2::text[]) ON CONFLICT DO NOTHING"
_EVENTS = "INSERT INTO events (file_id, event, actor) SELECT unnest($1::uuid[]), 'restored from a catalog', $2"
_DATASET = "INSERT INTO datasets (id, status, status_since, mapped_at) VALUES ($1, $2, $3, $4)"
_MEMBERS = "INSERT INTO dataset_files SELECT $1, unnest($2::text[])"
# The broker may still hold messages that name the lost journal's entries.
_NEW_NUMBERS = "SELECT setval(pg_get_serial_sequence('journal', 'id'), (extract(epoch FROM now()) * 1e6)::bigint)"
_KEY = "INSERT INTO rotations (key_id) SELECT $1::text WHERE $1 IS NOT NULL"


async def restore(database: Database, path: Path, actor: str, cancel_grace: timedelta) -> Summary:
    async def load(sql: Sql) -> Summary:
        await sql.execute(_TRIGGERS.format("DISABLE"))
        if await sql.fetchval(_HAS_CONTENT):
            raise SdaError("The database already has files or datasets. Restore into an empty one.")
        summary = await _load(sql, _read(path), actor, cancel_grace)
        await sql.execute(_TRIGGERS.format("ENABLE"))
        await sql.execute(_NEW_NUMBERS)
        await action_log.record(sql, actor, "restore catalog", path.name)
        return summary

    await migrate(database)
    try:
        return await database.transact(load)
    except (asyncpg.IntegrityConstraintViolationError, asyncpg.DataError) as error:
        raise SdaError(f"{path} contradicts itself: {error.args[0]}") from error


async def _load(sql: Sql, lines: Iterator[Line], actor: str, cancel_grace: timedelta) -> Summary:
    while batch := list(islice(lines, _BATCH)):
        await _load_files(sql, [line for line in batch if isinstance(line, FileLine)], actor, cancel_grace)
        for line in batch:
            match line:
                case Start(taken_at=taken_at):
                    await sql.execute(_KEY, line.current_key)
                case DatasetLine():
                    await sql.execute(_DATASET, line.id, line.status, line.status_since, line.mapped_at)
                    await sql.execute(_MEMBERS, line.id, line.accession_ids)
                case End():
                    summary = Summary(taken_at=taken_at, files=line.files, datasets=line.datasets)
    return summary


async def _load_files(sql: Sql, lines: Sequence[FileLine], actor: str, cancel_grace: timedelta) -> None:
    named = [line for line in lines if line.accession_id]
    await sql.execute(_ACCESSIONS, [line.accession_id for line in named], [line.decrypted_sha256 for line in named])
    columns = list(FileRow.model_fields)
    await sql.copy_records_to_table(
        "files", columns=columns, records=[[vars(f)[name] for name in columns] for f in lines]
    )
    headers = [(line.id, line.header, line.key_id, line.resealed) for line in lines]
    await sql.copy_records_to_table("headers", columns=["file_id", "header", "key_id", "resealed"], records=headers)
    await sql.execute(_EVENTS, [line.id for line in lines], actor)
    for line in lines:
        if line.state == State.CANCELLED:
            await outbox.send(sql, Discard(file_id=line.id), line.correlation_id, file_id=line.id, after=cancel_grace)


def _read(path: Path) -> Iterator[Line]:
    """Raises unless the lines begin with a start, and end with the checksum of what came before."""
    sha256, started, ended = hashlib.sha256(), False, False
    with own_file_errors(), path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(map(str.strip, file), 1):
            if not text:
                continue
            if not started:
                _require_known_format(path, text)
            try:
                line = _LINE.validate_json(text)
            except ValidationError as error:
                raise SdaError(f"{path} is damaged in line {number}: {complaint(error)}") from None
            if ended or (isinstance(line, End) and line.sha256 != sha256.hexdigest()):
                raise SdaError(f"{path} has been damaged or edited: it does not match its own checksum.")
            sha256.update(f"{text}\n".encode())
            started, ended = True, isinstance(line, End)
            yield line
    if not ended:
        raise SdaError(f"{path} is cut short: its last line is missing.")


def _require_known_format(path: Path, first_line: str) -> None:
    try:
        start = json.loads(first_line)
    except ValueError:
        start = None
    match start:
        case {"type": "fega-sda-catalog", "version": version} if version != VERSION:
            raise SdaError(f"{path} has format version {version}, and this release reads version {VERSION}.")
        case {"type": "fega-sda-catalog"}:
            return
    raise SdaError(f"{path} is not a catalog.")
