"""Announcing uploads that were hashed as they arrived. The client sends its next file meanwhile."""

import asyncio
import dataclasses
from contextlib import suppress

import structlog
from cachetools import LRUCache

from inbox.announcer import Announcer
from sda_common.files.digests import UploadDigests
from sda_common.storage.base import Changed, Entry, Missing
from sda_common.storage.layout import is_temporary
from sda_common.storage.spellings import composed

log = structlog.get_logger()

_MOST_AT_ONCE = 64
_SECONDS_TO_GATHER = 0.2  # small files that follow each other then share their commits
_SECONDS_TO_ANNOUNCE = 5


class BackgroundAnnouncer:
    """Whatever is not announced here is found by the watcher."""

    def __init__(self, announcer: Announcer) -> None:
        self.hashed: LRUCache[str | None, UploadDigests] = LRUCache(100)
        """The latest uploads, by their identity, which a rename keeps."""
        self._announcer = announcer
        self._running: set[asyncio.Task[None]] = set()
        self._gathered = asyncio.Event()
        self._gathered.set()

    async def begin(self, entry: Entry, digests: UploadDigests) -> None:
        self.hashed[entry.identity] = digests
        if len(self._running) >= _MOST_AT_ONCE:
            await self.until_done()
        if self._gathered.is_set():
            self._gathered = asyncio.Event()
            asyncio.get_running_loop().call_later(_SECONDS_TO_GATHER, self._gathered.set)
        entry = dataclasses.replace(entry, key=composed(entry.key))
        running = asyncio.create_task(self._announce(entry, digests, self._gathered))
        self._running.add(running)
        running.add_done_callback(self._running.discard)

    async def until_done(self) -> None:
        """Wait for this before changing a finished file, so that Central EGA hears of the upload first."""
        self._gathered.set()
        if self._running:
            await asyncio.wait(self._running)

    async def _announce(self, entry: Entry, digests: UploadDigests, gathered: asyncio.Event) -> None:
        if is_temporary(entry.key) or not (name := self._announcer.name_of(entry.key)):
            return
        await gathered.wait()
        try:
            with suppress(TimeoutError, Changed, Missing):
                await asyncio.wait_for(self._announcer.upload(entry, name, digests), _SECONDS_TO_ANNOUNCE)
        except Exception as error:
            log.warning("cannot announce a file", path=entry.key, error=error)
