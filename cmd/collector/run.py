"""One run of one source: see what the partner offers, and fetch what is new."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar
from urllib.parse import urlsplit

from collector import manifests
from collector.fetcher import Fetched, Fetcher, StillChanging, Unreachable
from collector.ledger import Ledger
from collector.partners import Offer, Partner, connect, fingerprint_of
from sda_common.central.messages import is_path
from sda_common.concurrency import in_thread, interrupted_by, side_by_side
from sda_common.errors import BadUpload, SdaError, UploadProblem
from sda_common.sources import Source, matches
from sda_common.storage.base import Storage
from sda_common.storage.layout import InboxLayout, is_temporary

T = TypeVar("T")

_UNREACHABLE_IN_A_ROW = 3
_SMALL_BYTES = 2**20
_SMALL_FILES_AT_ONCE = 4


@dataclass
class Run:
    ledger: Ledger
    inbox: Storage
    layout: InboxLayout
    source: Source
    pattern: str
    settle_seconds: float
    _unreachable: Counter[str] = field(default_factory=Counter)
    """By host, how many files in a row could not be reached."""
    _given_up: set[str] = field(default_factory=set)
    """The hosts whose other files are left for the next run."""
    _not_fetched: set[str] = field(default_factory=set)
    """The paths that this run has not brought into the inbox."""

    async def collect(self) -> bool:
        """Return whether there was anything to look at."""
        partner = await in_thread(connect, self.source)
        self._fetcher, has_looked = Fetcher(partner, self.inbox), True
        try:
            async with interrupted_by(self._report_progress, SdaError("The run's progress cannot be recorded.")):
                if self.source.queue and not self.ledger.on_demand:
                    has_looked = await self._drain_queue()
                else:
                    await self._take(await self._offers(partner))
        finally:
            await in_thread(partner.close)
        await self.ledger.save_progress(self._fetcher.bytes)
        if self._given_up:
            raise SdaError("A server has stopped answering, so the rest of its files were not tried.")
        return has_looked

    async def _offers(self, partner: Partner) -> list[Offer]:
        if not self.source.manifest:
            listing = await in_thread(partner.scan)
            for folder in listing.unreadable:
                if matches(self.pattern, folder.rstrip("/"), or_below=True):
                    await self._fail(folder, BadUpload(UploadProblem.NOT_FETCHED, "the folder cannot be listed"))
            return [Offer(entry.key, entry.key, fingerprint_of(entry), size=entry.size) for entry in listing.entries]
        offers, pages = [], manifests.Pages(partner, self.source.manifest)
        while page := await in_thread(pages.fetch_next):
            await self.ledger.keep(page)  # before it is believed
            offers += await in_thread(pages.offers_in, page)
        return manifests.once_each(offers)

    async def _drain_queue(self) -> bool:
        from collector.partners.sqs import Queue

        queue = await in_thread(Queue, self.source)
        try:
            while events := await in_thread(queue.receive):
                await self._take(manifests.once_each(offer for event in events for offer in event.offers))
                done = [event for event in events if self._not_fetched.isdisjoint(offer.path for offer in event.offers)]
                await in_thread(queue.delete, done)
        finally:
            await in_thread(queue.close)
        return bool(queue.received)

    async def _take(self, offers: Iterable[Offer]) -> None:
        keys = await in_thread(lambda: {offer: self._key_of(offer) for offer in offers if self._is_about(offer)})
        known = await self.ledger.known([key for key in keys.values() if key])
        wanted = []
        for offer, key in keys.items():
            if offer.flaw or not key:
                await self._fail(offer.path, BadUpload(UploadProblem.NOT_FETCHED, offer.flaw or "its path is unusable"))
            elif (seen := await self._with_fingerprint(offer)) and (
                key not in known or known[key].fingerprint != seen.fingerprint
            ):
                wanted.append((seen, key))

        self.ledger.wanted += len(wanted)
        if self.source.address.scheme != "s3" and any(not offer.checksums for offer, _ in wanted):
            await asyncio.sleep(self.settle_seconds)  # an object in S3 appears whole, and a checksum shows if it is not
        random.shuffle(wanted)  # so that the same bad files do not end every run before the same good ones
        await self._fetch_all(wanted, known)

    async def _fetch_all(self, wanted: list[tuple[Offer, str]], known: dict[str, Fetched]) -> None:
        """A small file mostly waits for the partner and the disk, so several of those go at once."""
        small = (each for each in wanted if _is_small(each[0]))
        others = (each for each in wanted if not _is_small(each[0]))

        async def work_through(offers: Iterator[tuple[Offer, str]]) -> None:
            for offer, key in offers:
                await self._fetch(offer, key, known.get(key))
                self.ledger.tried += 1

        await side_by_side(map(work_through, [others] + [small] * _SMALL_FILES_AT_ONCE))

    def _is_about(self, offer: Offer) -> bool:
        return not offer.path or (matches(self.pattern, offer.path) and not is_temporary(f"/{offer.path}"))

    def _key_of(self, offer: Offer) -> str | None:
        filepath = self._filepath(offer.path)
        return self.layout.path_or_none(self.source.user, filepath) if is_path(filepath) else None

    def _filepath(self, path: str) -> str:
        return f"{self.source.folder.strip('/')}/{path}".lstrip("/")

    async def _with_fingerprint(self, offer: Offer) -> Offer | None:
        if offer.fingerprint:
            return offer
        fingerprint = await self._attempt(offer, lambda: self._fetcher.look(offer))
        return replace(offer, fingerprint=fingerprint) if fingerprint else None

    async def _fetch(self, offer: Offer, key: str, known: Fetched | None) -> None:
        await self.ledger.begin_fetch(key)
        if fetched := await self._attempt(offer, lambda: self._fetcher.fetch(offer, key, known)):
            is_new = not known or known.sha256 != fetched.sha256
            await self.ledger.fetched(self._filepath(offer.path), key, fetched, is_new=is_new)

    async def _attempt(self, offer: Offer, work: Callable[[], T]) -> T | None:
        """None if it fails, which is recorded, or if its server has been given up on."""
        host = urlsplit(offer.location).netloc if self.source.address.scheme.startswith("http") else ""
        try:
            if host not in self._given_up:
                result = await in_thread(work)
                self._unreachable[host] = 0
                return result
        except StillChanging:
            self.ledger.still_changing += 1
        except Exception as error:
            self._unreachable[host] = self._unreachable[host] + 1 if isinstance(error, Unreachable) else 0
            if self._unreachable[host] >= _UNREACHABLE_IN_A_ROW:
                self._given_up.add(host)
            await self._fail(offer.path, error)
        self._not_fetched.add(offer.path)
        return None

    async def _fail(self, path: str, error: Exception) -> None:
        self._not_fetched.add(path)
        await self.ledger.failed(self._filepath(path), error)

    async def _report_progress(self) -> None:
        while True:
            await asyncio.sleep(1)
            await self.ledger.save_progress(self._fetcher.bytes)


def _is_small(offer: Offer) -> bool:
    return offer.size is not None and offer.size <= _SMALL_BYTES
