"""Writing a whole dataset to a folder, for one recipient."""

import csv
import hashlib
import io
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from uuid import UUID

from pydantic import BaseModel

from sda.archive.export_paths import Member, assign_paths
from sda.archive.exports import Exporter
from sda_common.actions import action_log
from sda_common.concurrency import in_thread, side_by_side
from sda_common.errors import Outage, SdaError, describe, printable
from sda_common.files.records import COLUMNS, File
from sda_common.reports.datasets import Dataset
from sda_common.states import DatasetStatus
from sda_common.storage import bodies
from sda_common.storage.base import CHUNK_SIZE, OWN_FOLDER, Chunks, Missing
from sda_common.storage.bodies import Damage
from sda_common.storage.digests import Digests, drain
from sda_common.storage.posix import PosixStorage
from sda_common.storage.settings import StorageSettings
from sda_common.storage.volume import LOST_AND_FOUND
from sda_common.tables import as_text

MANIFEST = "manifest.csv"
_HEADINGS = ["accession_id", "path", "size", "sha256", "decrypted_size", "decrypted_sha256", "decrypted_md5"]
_MARK = "export"
_SMALL_AT_ONCE, _LARGE_AT_ONCE = 32, 4

# Uploads with the same content share an accession ID. Each of their paths is delivered once.
_MEMBERS = """
    SELECT DISTINCT ON (accession_id, path) id, accession_id, substr(inbox_path, strpos(inbox_path, '/') + 1) AS path,
        body_size
    FROM dataset_files LEFT JOIN (SELECT * FROM files WHERE state = 'ready') AS ready USING (accession_id)
    WHERE dataset_id = $1 ORDER BY accession_id, path, created_at
"""
_FILES = f"SELECT {COLUMNS} FROM files WHERE id = ANY($1)"
_NOTE = """
    INSERT INTO events (file_id, detail, actor, event)
    SELECT *, 'exported' FROM unnest($1::uuid[], $2::text[], $3::text[])
"""


class Delivery(BaseModel):
    dataset: str
    folder: Path
    written: int = 0
    kept: int = 0
    """Files that an earlier run has written, and that are whole."""
    failed: dict[str, str] = {}
    """Why, by accession ID."""
    strays: list[str] = []
    """What else lies in the folder, such as a file that has left the dataset since an earlier run."""


def require_released(dataset: Dataset, *, deprecated_too: bool) -> None:
    if dataset.status == DatasetStatus.REGISTERED:
        raise SdaError(f"The dataset {dataset.id} has not been released.")
    if dataset.status == DatasetStatus.DEPRECATED and not deprecated_too:
        raise SdaError(f"The dataset {dataset.id} is deprecated. To export it, add --allow-deprecated.")
    if dataset.waiting:
        raise SdaError(f"The dataset's latest list of files is not in force yet: {dataset.waiting}")


@dataclass
class DatasetExport:
    exporter: Exporter
    dataset_id: str
    folder: Path
    show: Callable[[int, int], object]
    """Is given the bytes that are done and their total."""
    _rows: dict[UUID, list[object]] = field(default_factory=dict)
    _there: set[str] = field(default_factory=set)
    _done: int = 0
    _total: int = 0

    def __post_init__(self) -> None:
        self._database = self.exporter.storages.database
        self._output = PosixStorage(StorageSettings.model_construct(location=str(self.folder.absolute())))
        self._result = Delivery(dataset=self.dataset_id, folder=self.folder)

    async def run(self) -> Delivery:
        """Each file appears whole or not at all. The manifest appears when all have."""
        rows = await self._database.fetch_unhurried(_MEMBERS, self.dataset_id)
        members = [Member(*row) for row in rows if row["id"]]
        self._result.failed = {row["accession_id"]: "no ready file has this ID" for row in rows if not row["id"]}
        self._total = sum(member.size for member in members)
        paths = assign_paths(members, [MANIFEST, OWN_FOLDER, LOST_AND_FOUND])

        await in_thread(self._claim_folder)
        self._there = {entry.key for entry in (await in_thread(self._output.scan)).entries}
        self._result.strays = sorted(map(printable, self._there - {MANIFEST, *paths.values()}))
        target = f"{self.dataset_id} {self.exporter.for_whom}"
        await self._database.run(lambda sql: action_log.record(sql, self.exporter.actor, "export dataset", target))
        small = (member for member in members if member.size <= CHUNK_SIZE)
        large = (member for member in members if member.size > CHUNK_SIZE)
        lists = [small] * _SMALL_AT_ONCE + [large] * _LARGE_AT_ONCE
        await side_by_side(self._work(to_do, paths) for to_do in lists)

        if not self._result.failed:
            await in_thread(self._write_manifest, members)
        return self._result

    def _claim_folder(self) -> None:
        """The mark tells a run that is to go on from one that would mix two deliveries."""
        mark = hashlib.sha256(self.dataset_id.encode() + self.exporter.recipient).hexdigest()[:32]
        self.folder.mkdir(exist_ok=True)
        found = self._output.read_mark(_MARK)
        if found not in (None, mark):
            raise SdaError(f"{self.folder} holds an export of another dataset, or for another key.")
        if found is None and set(os.listdir(self.folder)) - {OWN_FOLDER, LOST_AND_FOUND}:
            raise SdaError(f"{self.folder} is not empty.")
        self._output.write_mark(_MARK, mark)

    async def _work(self, to_do: Iterator[Member], paths: dict[UUID, str]) -> None:
        for member in to_do:
            [row] = await self._database.look_up(_FILES, member.id)
            try:
                await self._provide(File.of(row), paths[member.id])
            except (SdaError, OSError) as error:
                if isinstance(error, Outage):  # if it is the folder that is full or away, no other file gets there
                    await in_thread(self._output.volume.require_room, member.size)
                self._result.failed[member.accession_id] = describe(error)

    async def _provide(self, file: File, path: str) -> None:
        header = await self.exporter.header_for(file)
        size = len(header) + file.body.size
        if path in self._there and (sha256 := await in_thread(self._sha256_if_whole, file, path, len(header))):
            self._result.kept += 1
        else:
            await self._database.execute_with_others(_NOTE, file.id, self.exporter.for_whom, self.exporter.actor)
            sha256 = await self._write(file, path, header)
            self._result.written += 1
        checksums = [sha256, file.decrypted_size, file.decrypted_sha256, file.decrypted_md5]
        self._rows[file.id] = [as_text(file.accession_id or ""), f"./{path}", size, *checksums]

    async def _write(self, file: File, path: str, header: bytes) -> str:
        attempts: list[Digests] = []

        def write(chunks: Chunks) -> None:
            attempts.append(digests := Digests())
            self._output.write(path, len(header) + file.body.size, digests.passing(self._counted(chunks)))

        await self.exporter.deliver(file, header, write)
        return attempts[-1].sha256

    def _sha256_if_whole(self, file: File, path: str, header_size: int) -> str | None:
        """Of what an earlier run has written, if that is still a header and the file's body."""
        with suppress(Missing, Damage), self._output.open(path) as earlier:
            if earlier.entry.size == header_size + file.body.size:
                digests = Digests()
                drain(digests.passing(earlier.chunks(0, header_size)))
                drain(bodies.proven(digests.passing(self._counted(earlier.chunks(header_size))), file.body))
                return digests.sha256
        return None

    def _counted(self, chunks: Chunks) -> Chunks:
        for chunk in chunks:
            self._done += len(chunk)
            self.show(min(self._done, self._total), self._total)
            yield chunk

    def _write_manifest(self, members: list[Member]) -> None:
        text = io.StringIO()
        csv.writer(text).writerows([_HEADINGS, *(self._rows[member.id] for member in members)])
        data = text.getvalue().encode()
        self._output.write(MANIFEST, len(data), iter([memoryview(data)]))
