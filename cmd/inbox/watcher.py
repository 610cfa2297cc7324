"""Finding what has changed in the inbox, by listing it. NFS and S3 have nothing better that can be relied on."""

import asyncio
import time
from collections import deque
from contextlib import suppress

import structlog
from cachetools import TTLCache
from pydantic import Field
from pydantic_settings import SettingsConfigDict

from inbox.announcer import Announced, Announcer
from inbox.inventory import Inventory
from inbox.uploads import hash_upload
from sda_common import pipeline
from sda_common.central.messages import AboutUpload
from sda_common.concurrency import in_thread
from sda_common.errors import DatabaseIsOlder, Outage, describe
from sda_common.files.digests import UploadDigests
from sda_common.preservation.storages import Storages
from sda_common.settings import Settings
from sda_common.storage.base import Changed, Entry, Listing, Missing
from sda_common.storage.layout import is_temporary

log = structlog.get_logger()

_BEING_JOINED = f"SELECT inbox_path FROM tasks WHERE kind = '{pipeline.JOIN.name}' AND lease IS NOT NULL"
_AT_ONCE = {"small": 64, "medium": 8, "large": 2}
_LISTINGS_AFTER_FAILURE = 6
_SECONDS_TO_COMPLAIN_AGAIN = 3600
_LONGEST_PAUSE_SECONDS = 300


class WatchSettings(Settings):
    model_config = SettingsConfigDict(env_prefix="SDA_WATCH_")

    interval_seconds: float = Field(
        5, gt=0, description="The pause between two listings. It grows to ten times what a listing takes."
    )
    settle_seconds: float = Field(30, ge=0, description="How long a file must stay unchanged, or gone, to count.")


def _size_class(upload: Entry) -> str:
    """Many small ones are taken at once, so that they share their commits."""
    if upload.size <= 2**16:
        return "small"
    return "medium" if upload.size <= 64 * 2**20 else "large"


class Watcher:
    def __init__(self, storages: Storages, announcer: Announcer, settings: WatchSettings) -> None:
        self._storages = storages
        self._inbox = storages["inbox"]
        self._inventory = Inventory(announcer)
        self._announcer = announcer
        self._settings = settings
        self._announced: dict[str, Announced] = {}
        # For each path that differs from what was announced: its version (None if it is gone), and since when.
        self._differing: dict[str, tuple[str | None, float]] = {}
        self._to_hash = {size: asyncio.Queue[tuple[Entry, AboutUpload]]() for size in _AT_ONCE}
        self._hashing: set[str] = set()
        self._complaints: TTLCache[str, bool] = TTLCache(100_000, _SECONDS_TO_COMPLAIN_AGAIN)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as hashers:
            for size, count in _AT_ONCE.items():  # small files do not wait behind huge ones
                for _ in range(count):
                    hashers.create_task(self._hash_uploads(self._to_hash[size]))
            took = deque([0.0], maxlen=3)  # the shortest counts, so that one listing which hung costs no long pause
            while True:
                took.append(await self._scan())
                await asyncio.sleep(max(self._settings.interval_seconds, min(10 * min(took), _LONGEST_PAUSE_SECONDS)))

    async def _scan(self) -> float:
        """Announce what has settled, and return the seconds that a successful listing took."""
        busy = self._hashing | {path for (path,) in await self._storages.database.fetch(_BEING_JOINED)}
        self._announced = await self._announcer.announced()  # each time, since any replica's SFTP server adds to it
        started = time.monotonic()
        try:
            listing = await in_thread(self._inbox.scan)
        except Exception as error:
            self._complain("cannot list the inbox", "", error)
            self._differing.clear()
            return 0
        took = time.monotonic() - started
        for folder in listing.unreadable:
            self._complain("cannot list a folder", folder)
        await self._inventory.record(listing, self._announced)

        new, gone = self._compare(listing, busy)
        if gone and not await self._knows_what_the_node_has_cleared():
            gone.clear()
        await self._announce_renames(new, gone)
        settled = self._settled({path: entry.version for path, (entry, _) in new.items()} | dict.fromkeys(gone))
        for path in settled:
            if path in new:
                self._hashing.add(path)
                self._to_hash[_size_class(new[path][0])].put_nowait(new[path])
            else:
                await self._announcer.remove(path, self._announced[path].version)
        return took

    async def _knows_what_the_node_has_cleared(self) -> bool:
        """A restored database does not, and would tell Central EGA that uploaders have removed those files."""
        with suppress(DatabaseIsOlder, Outage):
            await self._storages.require_current_database("inbox")
            return True
        return False

    def _compare(self, listing: Listing, busy: set[str]) -> tuple[dict[str, tuple[Entry, AboutUpload]], set[str]]:
        """What is new or changed, and what is gone. The listing may be out of date for files that were `busy`."""
        new = {}
        gone = self._announced.keys() - busy
        for entry in listing.entries:
            gone.discard(entry.key)
            known = self._announced.get(entry.key)
            if (known and known.version == entry.version) or entry.key in busy or is_temporary(entry.key):
                continue
            if self._inventory.bundles.get(entry.key) == entry.version:
                continue
            if name := self._announcer.name_of(entry.key):
                new[entry.key] = entry, name
            else:
                self._complain("ignoring a file that is in no user's folder or has an unusable name", entry.key)
        unreadable = tuple(listing.unreadable)
        return new, {path for path in gone if not path.startswith(unreadable)}

    async def _announce_renames(self, new: dict[str, tuple[Entry, AboutUpload]], gone: set[str]) -> None:
        """Announce the files that are gone from one path and new at another, and take them out of both."""
        by_identity = {identity: path for path in gone if (identity := self._announced[path].identity)}
        for entry, name in list(new.values()):
            old_path = by_identity.pop(entry.identity or "", None)
            if old_path and (old_name := self._announcer.name_of(old_path)) and old_name.user == name.user:
                await self._announcer.rename(old_path, self._announced[old_path], old_name, entry, name)
                del new[entry.key]
                gone.remove(old_path)

    def _settled(self, versions: dict[str, str | None]) -> list[str]:
        """By our own clock and at least two listings, since a file's own times can be anything."""
        now, before = time.monotonic(), self._differing
        self._differing = {
            path: before[path] if path in before and before[path][0] == version else (version, now)
            for path, version in versions.items()
        }
        return [path for path, (_, since) in self._differing.items() if since < now - self._settings.settle_seconds]

    async def _hash_uploads(self, uploads: asyncio.Queue[tuple[Entry, AboutUpload]]) -> None:
        while True:
            entry, name = await uploads.get()
            pause = 0.0
            try:
                with suppress(Changed, Missing, Outage):  # the next listing shows what became of it
                    if digests := await self._read(entry):
                        await self._announcer.upload(entry, name, digests)
            except Exception as error:
                self._complain("cannot announce a file", entry.key, error)
                pause = _LISTINGS_AFTER_FAILURE * self._settings.interval_seconds
            asyncio.get_running_loop().call_later(pause, self._hashing.remove, entry.key)

    async def _read(self, entry: Entry) -> UploadDigests | None:
        try:
            digests = await in_thread(hash_upload, self._inbox, entry)
        except (Changed, Missing, Outage):
            raise
        except Exception as error:
            self._inventory.unreadable_files[entry.key] = describe(error)
            raise
        self._inventory.unreadable_files.pop(entry.key, None)
        if not digests:
            self._inventory.bundles[entry.key] = entry.version
        return digests

    def _complain(self, trouble: str, path: str, error: Exception | None = None) -> None:
        if (complaint := f"{path}: {error}") not in self._complaints:
            self._complaints[complaint] = True
            log.warning(trouble, path=path, error=error)
