"""One run of one source: see what the partner offers, and fetch what is new."""

import asyncio
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from uuid import UUID

import structlog

from collector import manifests
from collector.fetching import Fetched, Fetcher, StillChanging, Unreachable
from collector.partners import Offer, Partner, connect, fingerprint_of
from sda_common.concurrency import in_thread, interrupted_by
from sda_common.database.connection import Database, Sql
from sda_common.errors import Fault, Rejection, SdaError, UploadProblem, describe, printable
from sda_common.messaging.messages import is_path
from sda_common.sources import Source, matches
from sda_common.storage.base import Storage
from sda_common.storage.layout import InboxLayout, is_temporary

log = structlog.get_logger()

_UNREACHABLE_IN_A_ROW = 3

_KNOWN = (
    "SELECT inbox_path, fingerprint, sha256, inbox_version FROM collected WHERE source = $1 AND inbox_path = ANY($2)"
)
_FAILED_LAST_TIME = (
    "SELECT filepath FROM job_entries JOIN sources ON last_run = job_id WHERE name = $1 AND inbox_path IS NULL"
)
_FORGET_FAILURES = "DELETE FROM job_entries WHERE job_id = $1 AND inbox_path IS NULL"
_COLLECTED = """
    INSERT INTO collected (source, inbox_path, fingerprint, sha256, inbox_version) VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (source, inbox_path) DO UPDATE SET (fingerprint, sha256, inbox_version) = ($3, $4, $5)
"""
# From here the inbox daemon follows the file, as it does a submitted one. An entry that has failed has no inbox path.
_ENTER = "INSERT INTO job_entries (job_id, filepath, inbox_path, sha256, due_at) VALUES ($1, $2, $3, $4, now())"
_REFUSE = "INSERT INTO job_entries (job_id, filepath, error_code, reason) VALUES ($1, $2, $3, $4)"
_PROGRESS = "UPDATE runs SET (wanted, tried, bytes) = ($2, $3, $4) WHERE job_id = $1"
_KEEP_MANIFEST = """
    WITH kept AS (INSERT INTO manifests (sha256, body) VALUES ($3, $4) ON CONFLICT (sha256) DO UPDATE SET sha256 = $3)
    INSERT INTO run_manifests (job_id, page, sha256, signature)
    SELECT $1, coalesce(max(page), 0) + 1, $3, $2 FROM run_manifests WHERE job_id = $1
    HAVING count(*) FILTER (WHERE sha256 = $3) = 0
"""


@dataclass
class Run:
    database: Database
    inbox: Storage
    layout: InboxLayout
    job_id: UUID
    name: str
    source: Source
    pattern: str
    settle_seconds: float
    _wanted: int = 0
    _tried: int = 0
    _unreachable: int = 0

    async def collect(self, *, from_queue: bool) -> None:
        await self.database.execute(_FORGET_FAILURES, self.job_id)  # of a replica that died in this run
        partner = await in_thread(connect, self.source)
        self._fetcher = Fetcher(partner, self.inbox)
        try:
            async with interrupted_by(self._report_progress, SdaError("The run's progress cannot be recorded.")):
                await (self._drain_queue() if from_queue else self._take(await self._offers(partner)))
        finally:
            await in_thread(partner.close)
        await self._save_progress()

    async def _offers(self, partner: Partner) -> list[Offer]:
        if not (manifest := self.source.manifest):
            listing = await in_thread(partner.scan)
            for folder in listing.unreadable:
                await self._refuse(folder, Rejection(UploadProblem.NOT_FETCHED, "the folder cannot be listed"))
            return [Offer(entry.key, entry.key, fingerprint=fingerprint_of(entry)) for entry in listing.entries]
        offers, pages = [], manifests.Pages(partner, manifest)
        while page := await in_thread(pages.fetch_next):  # stored before it is believed
            digest = hashlib.sha256(page.body).digest()
            await self.database.execute(_KEEP_MANIFEST, self.job_id, page.signature, digest, page.body)
            offers += await in_thread(pages.offers_in, page)
        return manifests.once_each(offers)

    async def _drain_queue(self) -> None:
        from collector.partners.sqs import Queue

        queue = await in_thread(Queue, self.source)
        try:
            while events := await in_thread(queue.receive):
                unsafe = await self._take(manifests.once_each(offer for event in events for offer in event.offers))
                await in_thread(
                    queue.delete, [event for event in events if not unsafe & {o.path for o in event.offers}]
                )
        finally:
            await in_thread(queue.close)

    async def _take(self, offers: Sequence[Offer]) -> set[str]:
        """Fetch what is new or changed, and return the paths that are not safe yet."""
        keys, unsafe = await in_thread(self._keys_of, offers), set()
        rows = await self.database.fetch(_KNOWN, self.name, [key for key in keys.values() if key])
        known = {path: Fetched(*rest) for path, *rest in rows}
        wanted = []
        for offer, key in keys.items():
            if offer.flaw or not key:
                await self._refuse(
                    offer.path, Rejection(UploadProblem.NOT_FETCHED, offer.flaw or "its path is unusable")
                )
                unsafe.add(offer.path)
                continue
            looked_at = (
                offer if offer.fingerprint else replace(offer, fingerprint=await in_thread(self._fetcher.look, offer))
            )
            if key not in known or known[key].fingerprint != looked_at.fingerprint:
                wanted.append((looked_at, key))

        self._wanted += len(wanted)
        if self.source.address.scheme != "s3" and any(not offer.checksums for offer, _ in wanted):
            await asyncio.sleep(self.settle_seconds)  # an object in S3 appears whole, and a checksum shows if it is not
        failed_before = {path for (path,) in await self.database.fetch(_FAILED_LAST_TIME, self.name)}
        for offer, key in sorted(wanted, key=lambda each: self._filepath(each[0].path) in failed_before):
            if not await self._fetch(offer, key, known.get(key)):
                unsafe.add(offer.path)
        return unsafe

    def _keys_of(self, offers: Iterable[Offer]) -> dict[Offer, str | None]:
        """The offers that this run is about, each with its place in the inbox if it can have one."""
        keys: dict[Offer, str | None] = {}
        for offer in offers:
            if (offer.flaw and not offer.path) or (
                matches(self.pattern, offer.path) and not is_temporary(f"/{offer.path}")
            ):
                filepath = self._filepath(offer.path)
                try:
                    keys[offer] = self.layout.path_of(self.source.user, filepath) if is_path(filepath) else None
                except ValueError:
                    keys[offer] = None
        return keys

    def _filepath(self, path: str) -> str:
        return f"{self.source.folder.strip('/')}/{path}".lstrip("/")

    async def _fetch(self, offer: Offer, key: str, known: Fetched | None) -> bool:
        """Whether the file is safe now."""
        try:
            fetched = await in_thread(self._fetcher.fetch, offer, key, known)
        except StillChanging:
            return False
        except Exception as error:
            await self._refuse(offer.path, error)
            self._unreachable = self._unreachable + 1 if isinstance(error, Unreachable) else 0
            if self._unreachable >= _UNREACHABLE_IN_A_ROW:
                raise SdaError(f"The partner has stopped answering. {error}") from error
            return False
        finally:
            self._tried += 1

        async def write(sql: Sql) -> None:
            await sql.execute(_COLLECTED, self.name, key, fetched.fingerprint, fetched.sha256, fetched.inbox_version)
            if not known or known.sha256 != fetched.sha256:
                await sql.execute(_ENTER, self.job_id, self._filepath(offer.path), key, fetched.sha256)

        await self.database.transact(write)
        self._unreachable = 0
        return True

    async def _refuse(self, path: str, error: Exception) -> None:
        code = error.problem.code if isinstance(error, Fault) else "not_stored"
        log.warning("cannot fetch a file", path=path, reason=describe(error))
        await self.database.execute(_REFUSE, self.job_id, printable(self._filepath(path))[:1024], code, describe(error))

    async def _report_progress(self) -> None:
        while True:
            await asyncio.sleep(1)
            await self._save_progress()

    async def _save_progress(self) -> None:
        await self.database.execute(_PROGRESS, self.job_id, self._wanted, self._tried, self._fetcher.bytes)
