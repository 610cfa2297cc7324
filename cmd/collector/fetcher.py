"""Bringing one file from the partner into the inbox, where it appears whole and checked or not at all."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain

from collector.partners import Offer, Partner, fingerprint_of
from sda_common.central.messages import MAX_FILE_SIZE, Checksums
from sda_common.concurrency import sleep
from sda_common.crypt4gh.header import MAGIC
from sda_common.errors import BadUpload, Outage, UploadProblem, describe
from sda_common.storage.base import Changed, Chunks, Entry, Missing, NotAFile, Storage, Taken
from sda_common.storage.digests import Digests, sha256_of

# Before each new try at a transfer. Once it has made progress there is more to lose, and each bit earns them all again.
_FIRST_PAUSES, _PAUSES = (0, 1), (0, 1, 2, 5, 10, 30, 60, 120)


@dataclass(frozen=True)
class Fetched:
    fingerprint: str
    sha256: str
    inbox_version: str | None


class StillChanging(Exception):
    pass


class Unreachable(BadUpload):
    pass


class _Needless(Exception):
    """Ends a write so that nothing appears, because these bytes have been delivered already."""


@dataclass
class Fetcher:
    partner: Partner
    inbox: Storage
    bytes: int = 0
    _counting: threading.Lock = field(default_factory=threading.Lock)

    def look(self, offer: Offer) -> str:
        """The fingerprint, for an offer that has none."""
        return _fingerprint(offer, self._entry_of(offer))

    def fetch(self, offer: Offer, key: str, known: Fetched | None) -> Fetched:
        entry, size = self._settled(offer)
        ours, others = self._what_is_at(key, known, size)
        digests = Digests(with_md5=bool(offer.checksums.md5))

        def checked(chunks: Chunks) -> Chunks:
            for chunk in digests.passing(chunks):
                with self._counting:
                    self.bytes += len(chunk)
                yield chunk
            if offer.checksums.contradicts(Checksums(**digests.by_kind)):
                raise BadUpload(UploadProblem.NOT_FETCHED, "it does not have the partner's checksum")
            if digests.sha256 in (others, known and known.sha256):
                raise _Needless
            with suppress(Missing):
                if ours and self.inbox.stat(key).version != ours:  # its user has uploaded there meanwhile
                    raise _in_the_way()

        try:
            self.inbox.write(key, size, checked(_encrypted(self._read(offer, entry, size))), exclusive=not ours)
            version: str | None = self.inbox.stat(key).version
        except _Needless:
            version = None
        except Taken:
            raise _in_the_way() from None
        return Fetched(offer.fingerprint or fingerprint_of(entry), digests.sha256, version)

    def _entry_of(self, offer: Offer) -> Entry:
        """It asks twice, because one cut of a connection fails the requests of all the files that share it."""
        with _the_partners_fault():
            with suppress(Outage), self.partner.open(offer.location) as remote:
                return remote.entry
            with self.partner.open(offer.location) as remote:
                return remote.entry

    def _settled(self, offer: Offer) -> tuple[Entry, int]:
        """The partner's file and its size, if it is still as it was offered."""
        entry = self._entry_of(offer)
        if not offer.checksums and offer.fingerprint != _fingerprint(offer, entry):
            raise StillChanging
        if (size := offer.size if entry.size < 0 else entry.size) is None:
            raise BadUpload(UploadProblem.NOT_FETCHED, "neither the server nor the manifest tells its size")
        if offer.size not in (None, size):
            raise BadUpload(UploadProblem.NOT_FETCHED, f"it has {size:,} bytes, and the manifest says {offer.size:,}")
        if size > MAX_FILE_SIZE:
            raise BadUpload(UploadProblem.TOO_LARGE)
        return entry, size

    def _what_is_at(self, key: str, known: Fetched | None, size: int) -> tuple[str | None, str | None]:
        """The version of what we fetched last time, if the inbox has that. Or the SHA-256 of another file there."""
        try:
            with self.inbox.open(key) as there:
                if known and there.entry.version == known.inbox_version:
                    return there.entry.version, None
                sha256 = sha256_of(there.chunks()) if known or there.entry.size == size else None
        except NotAFile:
            raise _in_the_way() from None
        except Missing:
            return None, None
        if known and sha256 == known.sha256:
            return there.entry.version, None
        if there.entry.size != size:
            raise _in_the_way()
        return None, sha256  # it may be this very file, from a run that died before it could say so

    def _read(self, offer: Offer, entry: Entry, size: int) -> Chunks:
        can_resume = bool(offer.checksums or entry.version)  # or two versions could be joined unnoticed
        at, pauses = 0, iter(_FIRST_PAUSES)
        with _the_partners_fault():
            while True:
                try:
                    with self.partner.open(offer.location) as remote:
                        if not offer.checksums and fingerprint_of(remote.entry) != fingerprint_of(entry):
                            raise Changed(offer.path)
                        for chunk in remote.chunks(at):
                            at, pauses = at + len(chunk), iter(_PAUSES if can_resume else ())
                            yield chunk
                    if at < size:
                        raise Outage(f"the transfer ended after {at:,} of {size:,} bytes")
                    return
                except Outage:
                    if (pause := next(pauses, None)) is None:
                        raise
                    sleep(pause)


def _fingerprint(offer: Offer, entry: Entry) -> str:
    return fingerprint_of(replace(entry, size=offer.size) if entry.size < 0 and offer.size else entry)


def _encrypted(chunks: Chunks) -> Chunks:
    """Reads the first bytes at once, so that nothing of a file that is not Crypt4GH is ever written."""
    start = b""
    while len(start) < len(MAGIC) and (chunk := next(chunks, None)) is not None:
        start += chunk
    if not start.startswith(MAGIC):
        raise BadUpload(UploadProblem.NOT_CRYPT4GH if start else UploadProblem.EMPTY)
    return chain([memoryview(start)], chunks)


@contextmanager
def _the_partners_fault() -> Iterator[None]:
    try:
        yield
    except Changed:
        raise StillChanging from None
    except Exception as error:
        raise (Unreachable if isinstance(error, Outage) else BadUpload)(
            UploadProblem.NOT_FETCHED, describe(error)
        ) from error


def _in_the_way() -> BadUpload:
    return BadUpload(UploadProblem.NOT_FETCHED, "another file is at its place in the inbox")
