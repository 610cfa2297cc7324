"""Taking a file out of the archive, still encrypted, for a recipient."""

from collections.abc import Callable, Container, Generator
from contextlib import closing
from dataclasses import dataclass, field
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
from sda_common.storage.base import Changed, Chunks
from sda_common.storage.bodies import Damage
from sda_common.storage.names import prefix_of

_DATASETS = "SELECT id, status FROM dataset_files JOIN datasets ON id = dataset_id WHERE accession_id = $1 ORDER BY id"


async def require_not_withdrawn(database: Database, file: File, *, cancelled_too: bool, deprecated_too: bool) -> None:
    if file.state == State.CANCELLED and file.body_sha256 and not cancelled_too:
        raise SdaError("The file is cancelled. To export it all the same, add --allow-cancelled.")
    statuses = {row["id"]: row["status"] for row in await database.fetch(_DATASETS, file.accession_id)}
    deprecated = [dataset_id for dataset_id in statuses if statuses[dataset_id] == DatasetStatus.DEPRECATED]
    if deprecated and DatasetStatus.RELEASED not in statuses.values() and not deprecated_too:
        raise SdaError(f"The file's dataset {deprecated[0]} is deprecated. To export it, add --allow-deprecated.")


@dataclass(frozen=True)
class Exporter:
    """Writes a header for `recipient`, and then the body from the best copy, which is checked by its SHA-256."""

    storages: Storages
    keyring: Keyring
    recipient: bytes
    actor: str
    _outages: dict[str, Outage | None] = field(default_factory=dict)
    """Of each storage that has been opened, so that one which is away is waited for only once."""

    @property
    def for_whom(self) -> str:
        return f"for the key {id_of(self.recipient)}"

    async def to_file(self, file: File, path: Path) -> None:
        """The file appears whole or not at all, and never in the place of another."""
        header = await self.header_for(file)
        with whole_file(path, overwrite=False) as output:

            def write(chunks: Chunks) -> None:
                output.seek(0)
                output.truncate()
                output.writelines(chunks)

            await self.deliver(file, header, write)
            await self._record(file)

    async def to_stream(self, file: File, output: BinaryIO) -> None:
        """This is recorded first, since the reader has each byte as soon as it is written."""
        header = await self.header_for(file)
        await self._record(file)
        await self.deliver(file, header, output.writelines, can_start_over=False)
        output.flush()

    async def header_for(self, file: File) -> bytes:
        stored = await records.header_of(self.storages.database, file)
        if not (stored and file.decrypted):
            state = "erased" if file.erased_at else file.state
            raise SdaError(f"The file is {state}: the archive holds no verified body for it.")
        if file.is_unproven and file.decrypt_fault:
            raise SdaError(f"The file has been imported, and has failed its proof. {file.decrypt_fault}")
        return self.keyring.open_stored(stored).seal_for(self.recipient)

    async def deliver(
        self, file: File, header: bytes, write: Callable[[Chunks], None], *, can_start_over: bool = True
    ) -> None:
        """Call `write` with the whole file, and again with each further copy as long as they turn out to be bad."""
        troubles: dict[tuple[str, str], Damage | Changed | Outage] = {}
        while copy := await self._next_copy(file, troubles):
            try:
                await self._open(copy.storage)
                return await in_thread(self._write, file, header, copy, write)
            except _BadCopy as bad:
                troubles[copy.storage, copy.key] = bad.cause
                if isinstance(bad.cause, Damage):  # the janitor repairs it, and the next export begins with another
                    await copies.record_damage(self.storages, copy, bad.cause)
                if bad.has_begun and not can_start_over:
                    raise SdaError(f"The output is incomplete: {bad.cause}. Discard it, and export again.") from None
        found = "; ".join(map(str, troubles.values())) or "no copy is recorded"
        if troubles and all(isinstance(each, Outage) for each in troubles.values()):
            raise Outage(found)
        raise NodeFault(NodeProblem.ARCHIVE_DAMAGED, f"{found}; run `sda fixity check {file.id}`")

    async def _next_copy(self, file: File, tried: Container[tuple[str, str]]) -> Copy | None:
        """The list is read each time, since a move may have replaced the copy that has just failed."""
        recorded = await copies.recorded(self.storages.database, file.id)
        return next((copy for copy in recorded if copy.counts and (copy.storage, copy.key) not in tried), None)

    async def _open(self, name: str) -> None:
        if name not in self._outages:
            try:
                if not self.storages.is_set(name):
                    raise Outage(f"{prefix_of(name)}LOCATION is not set")
                await self.storages.open(name)
                self._outages[name] = None
            except Outage as failure:
                self._outages[name] = failure
        if outage := self._outages[name]:
            raise _BadCopy(outage, has_begun=False)

    def _write(self, file: File, header: bytes, copy: Copy, write: Callable[[Chunks], None]) -> None:
        def chunks() -> Generator[memoryview, None, None]:
            has_begun = False
            try:
                with bodies.opened(copy.place_in(self.storages), file.body) as body:
                    has_begun = True
                    yield memoryview(header)
                    yield from bodies.proven(body.chunks(), file.body)
            except (Damage, Changed, Outage) as trouble:
                raise _BadCopy(trouble, has_begun) from trouble

        with closing(chunks()) as whole:
            write(whole)

    async def _record(self, file: File) -> None:
        async def write(sql: Sql) -> None:
            await file_actions.note(sql, file, "exported", self.for_whom, self.actor)
            await action_log.record(sql, self.actor, "export file", f"{file.id} {self.for_whom}")

        await self.storages.database.transact(write)


@dataclass
class _BadCopy(Exception):
    """The trouble is with the copy or its storage, and not with the output."""

    cause: Damage | Changed | Outage
    has_begun: bool
