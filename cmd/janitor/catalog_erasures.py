"""Writing the stored catalogs again without the headers of erased files. Each such line becomes one of an erasure."""

import asyncio
import hashlib
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import BinaryIO
from uuid import UUID

from sda_common.concurrency import in_thread
from sda_common.preservation import catalog, deletion, receipts
from sda_common.preservation.catalog import End, ErasureLine
from sda_common.preservation.storages import Storages
from sda_common.storage.base import Chunks, Locked, Missing

# A file's line begins with its ID. Parsing a million lines of each catalog would take minutes.
_FILE_LINE = re.compile(rb'\{"id":"([0-9a-f-]{36})"')
_END_LINE = b'{"type":"end"'
_LAST_ERASURE = "SELECT max(erased_at) FROM files"
_DONE = "UPDATE storages SET erased_until = $1 WHERE name = 'catalog' AND erased_until IS DISTINCT FROM $1"


class CatalogEraser:
    def __init__(self, storages: Storages, writing: asyncio.Lock) -> None:
        """`writing` is held while the janitor writes a catalog."""
        self._writing = writing
        self._storages = storages
        self._database = storages.database
        self._clean_until: dict[str, datetime] = {}
        """For each catalog, the time of the last erasure that it is known to have."""

    async def erase(self) -> int:
        """Returns how many catalogs were written again. Those that another database has written are included."""
        last_erasure = await self._database.fetchval(_LAST_ERASURE)
        if last_erasure is None:
            return 0
        async with self._writing:  # one that was begun before the erasure has the header, and must be in the list
            names = await in_thread(catalog.names_in, self._storages.reach("catalog"))
        self._clean_until = {name: self._clean_until.get(name) or catalog.time_of(name) for name in names}
        outdated = [name for name in names if self._clean_until[name] < last_erasure]
        erasures = {str(each.id).encode(): each for each in await catalog.erasures(self._database)} if outdated else {}
        count = 0
        for name in outdated:
            await self._storages.require_current_database("catalog")
            with suppress(Missing):  # it has just been pruned
                count += await self._erase_from(name, erasures)
            self._clean_until[name] = last_erasure
        await self._database.execute(_DONE, last_erasure)
        return count

    async def _erase_from(self, name: str, erasures: Mapping[bytes, ErasureLine]) -> bool:
        storage = self._storages["catalog"]
        with tempfile.TemporaryFile() as spool:

            def write_to_the_spool() -> list[UUID]:
                with storage.open(name) as stored:
                    return _write_without(erasures, stored.chunks(), spool)

            if found := await in_thread(write_to_the_spool):
                await catalog.put(storage, name, spool)
        try:
            await deletion.delete(self._storages, deletion.CatalogVersions(name))
        except Locked as why:
            for file_id in found:
                await receipts.beyond_reach(self._database, file_id, "header", "catalog", name, str(why))
        else:
            for file_id in found:
                await receipts.removed(self._database, file_id, "header", "catalog", name)
        return bool(found)


def _write_without(erasures: Mapping[bytes, ErasureLine], chunks: Chunks, output: BinaryIO) -> list[UUID]:
    """Returns the files that the catalog had. One that did not match its own checksum does not afterwards either."""
    found: list[UUID] = []
    before, after = hashlib.sha256(), hashlib.sha256()
    for line in _lines_of(chunks):
        new = line
        if (start := _FILE_LINE.match(line)) and (erasure := erasures.get(start[1])):
            found.append(erasure.id)
            new = catalog.encode(erasure)
        elif line.startswith(_END_LINE) and before.hexdigest().encode() in line:
            end = End.model_validate_json(line)
            new = catalog.encode(End(files=end.files - len(found), datasets=end.datasets, sha256=after.hexdigest()))
        before.update(line)
        after.update(new)
        output.write(new)
    return found


def _lines_of(chunks: Chunks) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        yield from (line + b"\n" for line in whole)
    yield rest
