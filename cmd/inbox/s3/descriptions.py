"""The ETag and metadata that a client expects to get back with an object. Without them it only sends the file again."""

import asyncio
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from sda_common.database.connection import Database
from sda_common.storage.base import Entry

DESCRIBE = """
    INSERT INTO s3_objects (inbox_path, version, etag, metadata)
    SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::jsonb[])
    ON CONFLICT (inbox_path) DO UPDATE
    SET version = excluded.version, etag = excluded.etag, metadata = excluded.metadata, stored_at = now()
"""
_STORED = "SELECT inbox_path, version, etag, metadata FROM s3_objects WHERE inbox_path = ANY($1)"
_SECONDS_BETWEEN_SAVES = 0.2


@dataclass(frozen=True)
class Description:
    version: str
    etag: str
    metadata: dict[str, str]


class Descriptions:
    """They are saved a moment after the upload has been answered, many in one commit."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unsaved: dict[str, Description] = {}

    def add(self, entry: Entry, etag: str, metadata: dict[str, str]) -> None:
        self._unsaved[entry.key] = Description(entry.version, etag, metadata)

    async def of(self, entries: Sequence[Entry]) -> list[Description]:
        known = {entry.key: self._unsaved[entry.key] for entry in entries if entry.key in self._unsaved}
        if others := [entry.key for entry in entries if entry.key not in known]:
            for path, version, etag, metadata in await self._database.fetch(_STORED, others):
                known[path] = Description(version, etag, json.loads(metadata))
        return [_fitting(entry, known.get(entry.key)) for entry in entries]

    async def keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SAVES)
            await self.save()

    async def save(self) -> None:
        saving = dict(self._unsaved)
        if rows := [
            (path, each.version, each.etag, json.dumps(each.metadata)) for path, each in sorted(saving.items())
        ]:
            await self._database.execute(DESCRIBE, *zip(*rows, strict=True))
            self._unsaved = {path: each for path, each in self._unsaved.items() if each is not saving.get(path)}


def _fitting(entry: Entry, known: Description | None) -> Description:
    """A file that came another way gets an ETag with a hyphen, which tells clients that it is no MD5."""
    if known and known.version == entry.version:
        return known
    return Description(entry.version, f"{hashlib.sha256(entry.version.encode()).hexdigest()[:32]}-1", {})
