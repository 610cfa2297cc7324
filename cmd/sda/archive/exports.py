"""Taking a file out of the archive, still encrypted, for a recipient."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from sda.output_file import whole_file
from sda_common.actions import action_log, file_actions
from sda_common.concurrency import in_thread
from sda_common.crypt4gh.keys import Keyring, id_of
from sda_common.database.connection import Database, Sql
from sda_common.errors import NodeFault, NodeProblem, Outage, SdaError
from sda_common.files import records
from sda_common.files.records import File
from sda_common.preservation import copies
from sda_common.preservation.copies import Copy
from sda_common.preservation.storages import Storages
from sda_common.states import DatasetStatus, State
from sda_common.storage import bodies
from sda_common.storage.bodies import Damage

_DATASETS = "SELECT id, status FROM dataset_files JOIN datasets ON id = dataset_id WHERE accession_id = $1 ORDER BY id"


async def require_not_withdrawn(database: Database, file: File, *, cancelled_too: bool, deprecated_too: bool) -> None:
    if file.state == State.CANCELLED and file.body_sha256 and not cancelled_too:
        raise SdaError("The file is cancelled. To export it all the same, add --allow-cancelled.")
    statuses = {row["id"]: row["status"] for row in await database.fetch(_DATASETS, file.accession_id)}
    deprecated = [dataset_id for dataset_id in statuses if statuses[dataset_id] == DatasetStatus.DEPRECATED]
    if deprecated and DatasetStatus.RELEASED not in statuses.values() and not deprecated_too:
        raise SdaError(f"The file's dataset {deprecated[0]} is deprecated. To export it, add --allow-deprecated.")


@dataclass(frozen=True)
class Export:
    """A header for `recipient`, followed by the body from the best copy, which is checked by its SHA-256."""

    storages: Storages
    keyring: Keyring
    file: File
    recipient: bytes
    actor: str

    async def to_file(self, path: Path) -> None:
        """The file appears whole or not at all, and never in the place of another."""
        header = await self._header()
        with whole_file(path, overwrite=False) as output:
            await self._write_best_copy(header, output, can_start_over=True)
            await self._record()

    async def to_stream(self, output: BinaryIO) -> None:
        """This is recorded first, since the reader has each byte as soon as it is written."""
        header = await self._header()
        await self._record()
        await self._write_best_copy(header, output, can_start_over=False)
        output.flush()

    async def _header(self) -> bytes:
        stored = await self.storages.database.run(lambda sql: records.header_of(sql, self.file))
        if not (stored and self.file.decrypted_sha256):
            state = "erased" if self.file.erased_at else self.file.state
            raise SdaError(f"The file is {state}: the archive holds no verified body for it.")
        return self.keyring.open_stored(stored).seal_for(self.recipient)

    async def _write_best_copy(self, header: bytes, output: BinaryIO, *, can_start_over: bool) -> None:
        troubles: list[Damage | Outage] = []
        for copy in await copies.recorded(self.storages.database, self.file.id):
            if not (copy.counts and self.storages.is_set(copy.storage)):
                continue
            try:
                await self.storages.open(copy.storage)
                return await in_thread(self._write, header, copy, output)
            except _BrokenOff as broken:
                await self._note(copy, broken.cause, troubles)
                if not can_start_over:
                    raise SdaError(f"The output is incomplete: {broken.cause}. Discard it, and export again.") from None
                output.seek(0)
                output.truncate()
            except (Damage, Outage) as trouble:
                await self._note(copy, trouble, troubles)
        if not troubles:
            self.storages.add("archive")  # which names its setting if that is not set
        if outages := [each for each in troubles if isinstance(each, Outage)]:
            raise outages[0]
        found = troubles[0] if troubles else "no copy is recorded"
        raise NodeFault(NodeProblem.ARCHIVE_DAMAGED, f"{found}; run `sda fixity check {self.file.id}`")

    async def _note(self, copy: Copy, trouble: Damage | Outage, troubles: list[Damage | Outage]) -> None:
        """Once damage is recorded, the janitor repairs it, and the next export begins with another copy."""
        troubles.append(trouble)
        if isinstance(trouble, Damage):
            await copies.record_damage(self.storages, copy, trouble)

    def _write(self, header: bytes, copy: Copy, output: BinaryIO) -> None:
        with bodies.opened(copy.place_in(self.storages), self.file.body) as body:
            try:
                output.write(header)
                output.writelines(bodies.proven(body.chunks(), self.file.body))
            except (Damage, Outage) as trouble:
                raise _BrokenOff(trouble) from trouble

    async def _record(self) -> None:
        recipient = f"for the key {id_of(self.recipient)}"

        async def write(sql: Sql) -> None:
            await file_actions.note(sql, self.file, "exported", recipient, self.actor)
            await action_log.record(sql, self.actor, "export file", f"{self.file.id} {recipient}")

        await self.storages.database.transact(write)


class _BrokenOff(Exception):
    """A copy has failed after some of it was written to the output."""

    def __init__(self, cause: Damage | Outage) -> None:
        self.cause = cause
