"""Turning submissions into files. All progress is in the database, so whichever replica leads goes on from there."""

import asyncio
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial
from uuid import UUID

import structlog

from inbox.announcing import Announcer
from inbox.bundles import is_bundle
from inbox.entries import Entries, Pending
from inbox.unpacking import Unpacker
from sda_common.concurrency import in_thread
from sda_common.errors import Outage, Postponed, Rejection, UploadProblem
from sda_common.operations.submissions import Submission
from sda_common.preservation import deletion
from sda_common.preservation.storages import Storages
from sda_common.storage.base import Changed, Missing, NotAFile, Reader
from sda_common.storage.digests import Digests
from sda_common.storage.layout import is_temporary

log = structlog.get_logger()

_AT_ONCE, _LARGE_AT_ONCE = 8, 2
_LARGE = 64 * 2**20
_SECONDS_WHILE_IDLE = 0.5
_MAX_ATTEMPTS = 5


@dataclass(frozen=True)
class Submissions:
    entries: Entries
    storages: Storages
    announcer: Announcer
    unpacker: Unpacker
    _large: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_LARGE_AT_ONCE))

    async def run(self) -> None:
        running: dict[int, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            fanning_out = tasks.create_task(self._fan_out_new_jobs())
            while True:
                running = {number: task for number, task in running.items() if not task.done()}
                for entry in await self.entries.due(_AT_ONCE - len(running), apart_from=running):
                    running[entry.id] = tasks.create_task(self._settle(entry))
                awaited = [fanning_out, *running.values()]
                await asyncio.wait(awaited, timeout=_SECONDS_WHILE_IDLE, return_when=asyncio.FIRST_COMPLETED)

    async def _fan_out_new_jobs(self) -> None:
        async def fan_out(job_id: UUID, user: str, body: bytes) -> None:
            submission = await in_thread(Submission.parse, body)
            await self.entries.fan_out(job_id, submission.files, partial(self.announcer.layout.path_or_none, user))

        while True:
            while job := await self.entries.new_job():
                await fan_out(*job)
            await asyncio.sleep(_SECONDS_WHILE_IDLE)

    async def _settle(self, entry: Pending) -> None:
        try:
            await self._look_at(entry)
        except (Postponed, Outage, Changed):
            await self.entries.postpone(entry)
        except Rejection as rejection:
            await self.entries.refuse(entry, rejection)
        except NotAFile:
            await self.entries.refuse(entry, Rejection(UploadProblem.NOT_A_FILE))
        except Missing:
            await self._settle_missing(entry)
        except Exception:
            log.exception("cannot take a submitted file", job_id=entry.job_id, path=entry.inbox_path)
            if await self.entries.postpone(entry, has_failed=True) >= _MAX_ATTEMPTS:
                await self.entries.refuse(entry, Rejection(UploadProblem.UNREADABLE))

    async def _settle_missing(self, entry: Pending) -> None:
        if file_id := await self.entries.ready_file_of(entry):  # it is gone because it has been mapped
            return await self.entries.link(entry, file_id)
        try:
            await self.storages.require_current_database("inbox")
        except (Postponed, Outage):
            await self.entries.postpone(entry)
        else:
            await self.entries.refuse(entry, Rejection(UploadProblem.NOT_FOUND))

    async def _look_at(self, entry: Pending) -> None:
        name = self.announcer.name_of(entry.inbox_path or "")
        if not (entry.inbox_path and name) or is_temporary(entry.inbox_path):
            raise Rejection(UploadProblem.BAD_REQUEST, "the path leaves your folder, or is a temporary name")
        with ExitStack() as stack:
            upload = await in_thread(stack.enter_context, self.storages["inbox"].open(entry.inbox_path))
            if await in_thread(is_bundle, upload):
                async with self._turn():
                    await self._unpack(entry, upload)
            elif sha256 := await self.entries.sha256_or_wait(entry, upload.entry):
                _compare(entry, {"sha256": sha256})
                if entry.md5:
                    async with self._turn() if upload.entry.size > _LARGE else nullcontext():
                        await in_thread(_read_and_compare, entry, upload)
                await self.entries.link(entry, await self.announcer.upload(upload.entry, name, sha256, wanted=True))

    def _turn(self) -> asyncio.Semaphore:
        """Long work does not queue up, or it would take every slot."""
        if self._large.locked():
            raise Postponed("large files take turns")
        return self._large

    async def _unpack(self, entry: Pending, bundle: Reader) -> None:
        """Members are listed before they appear, so that the job's inspectors apply however soon they are triggered."""
        if entry.sha256 or entry.md5:
            await in_thread(_read_and_compare, entry, bundle)
        with ExitStack() as stack:
            planned = await in_thread(stack.enter_context, self.unpacker.plan(bundle))
            await self.entries.list_members(entry, planned)
            await in_thread(self.unpacker.unpack, planned)
        await self.entries.unpacked(entry)
        try:
            await deletion.delete(self.storages, deletion.UnpackedBundle(bundle.entry))
        except Exception as error:
            log.warning(
                "an unpacked bundle stays in the inbox", job_id=entry.job_id, path=entry.inbox_path, error=error
            )


def _read_and_compare(entry: Pending, upload: Reader) -> None:
    _compare(entry, Digests(with_md5=bool(entry.md5)).of(upload.chunks()))


def _compare(entry: Pending, found: dict[str, str]) -> None:
    for kind, value in found.items():
        if getattr(entry, kind) not in (None, value):
            raise Rejection(UploadProblem.CHECKSUM_MISMATCH, f"its {kind} is {value}")
