"""One run of an import: the files in batches, and then the datasets."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import asyncpg

from sda.imports import new_datasets
from sda.imports.examination import Examiner
from sda.imports.new_files import Recorder
from sda.imports.old_system import Connection, OldSystem, batches, snapshot
from sda.imports.report import Report
from sda.provisioning import storage as provisioning
from sda.session import Session
from sda_common.actions import action_log
from sda_common.concurrency import abandon, in_thread
from sda_common.crypt4gh.keys import Keyring
from sda_common.database.locks import Lock
from sda_common.errors import SdaError, describe
from sda_common.preservation.storages import refuse_if_older
from sda_common.storage.base import Storage
from sda_common.storage.names import WITH_COPIES, names_in
from sda_common.storage.read_only import ReadOnly

_BATCH = 2000

_KNOWN = "SELECT name, marked_at IS NOT NULL AS is_marked FROM storages"
_NEVER_MARKED = "SELECT name FROM storages WHERE marked_at IS NULL AND sample_keys <> '{}'"
# Until PostgreSQL has looked at the new rows by itself, it would plan the download service's queries badly.
_ANALYZE = "ANALYZE files, headers, copies, datasets, dataset_files"


@dataclass(frozen=True)
class Import:
    node: Session
    system: OldSystem
    report: Report
    show: Callable[[int, int], object]
    """Is given the rows that are done and their total."""

    async def run(self, url: str, actor: str) -> None:
        database, keyring = await self.node.database(), Keyring.load(self.node.environment)
        await refuse_if_older(database, "imported")
        try:
            async with snapshot(url) as old:
                await self.system.require_known_schema(old)
                storages = await self._open_storages()
                if not self.report.summary.dry_run:
                    for name in storages:
                        await provisioning.register(database, name)
                    await database.run(lambda sql: action_log.record(sql, actor, "import", self.system.NAME))
                await self._import_files(old, Examiner(database, storages, keyring, self.report))
                await self._import_datasets(old)
        except asyncpg.UniqueViolationError as error:
            raise SdaError("Somebody else has just added one of these files. Run the import again.") from error
        except (asyncpg.PostgresError, asyncpg.InterfaceError, ConnectionError) as error:
            raise SdaError(f"The import has stopped, and can be run again: {describe(error)}") from error
        if not self.report.summary.dry_run:
            await self._mark_storages()
            await database.fetch_unhurried(_ANALYZE)

    async def _open_storages(self) -> dict[str, Storage]:
        """A read-only one may be known by a sample of its objects. Any other has no identity until it is marked."""
        is_marked = {row["name"]: row["is_marked"] for row in await self.node.any_database.fetch(_KNOWN)}
        names = names_in(self.node.environment, *WITH_COPIES) or ["archive"]
        for name in names:
            storage = self.node.storages.add(name)
            if name in is_marked and (is_marked[name] or isinstance(storage, ReadOnly)):
                await self.node.storage(name)
            else:
                storage.expect(None)
                await in_thread(storage.check)
        return {name: self.node.storages[name] for name in names}

    async def _import_files(self, old: Connection, examiner: Examiner) -> None:
        """PostgreSQL records one batch while this process examines the next."""
        recorder, done, total = Recorder(self.node.layout, self.report), 0, await old.fetchval(self.system.COUNT)
        recording = asyncio.create_task(asyncio.sleep(0))
        try:
            async for rows in batches(old, self.system.FILES, _BATCH):
                batch = await examiner.examine([self.system.file_of(row) for row in rows])
                await recording
                recording = asyncio.create_task(self.node.any_database.transact(partial(recorder.record, batch=batch)))
                self.show(done := done + len(rows), total)
            await recording
        finally:
            abandon(recording)

    async def _import_datasets(self, old: Connection) -> None:
        async for rows in batches(old, self.system.DATASETS, _BATCH):
            for row in rows:
                dataset = await self.system.dataset_of(old, row)
                take_over = partial(new_datasets.take_over, dataset=dataset, report=self.report)
                await self.node.any_database.transact(take_over, Lock.DATASETS.shared_statement)

    async def _mark_storages(self) -> None:
        """An old archive that is not read-only gets its identity, now that the database knows of files in it."""
        for (name,) in await self.node.any_database.fetch(_NEVER_MARKED):
            if self.node.storages.is_set(name):
                await provisioning.prepare_one(self.node.any_database, self.node.environment, name)
