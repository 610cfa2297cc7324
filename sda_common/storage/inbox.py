"""The inbox, whose objects go by their composed names however their uploaders spelt them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from sda_common.storage.base import Chunks, Entry, Listing, Missing, Partial, Reader, Replay
from sda_common.storage.spellings import composed, spellings
from sda_common.storage.wrapper import Wrapper


class Inbox(Wrapper):
    """If one name is there in two spellings, the later upload counts, as if it had replaced the other."""

    def scan(self, prefix: str = "", enough: float = math.inf) -> Listing:
        listing = self.storage.scan(prefix, enough)
        accented = sorted((entry for entry in listing.entries if not entry.key.isascii()), key=_age)
        latest = {composed(entry.key): entry for entry in accented}
        entries = [entry for entry in listing.entries if entry.key.isascii()]
        entries += [replace(entry, key=key) for key, entry in latest.items()]
        return Listing(entries, {composed(folder): why for folder, why in listing.unreadable.items()})

    def stat(self, key: str) -> Entry:
        return replace(self.storage.stat(self.stored_key(key)), key=key)

    @contextmanager
    def open(self, key: str) -> Iterator[Reader]:
        with self.storage.open(self.stored_key(key)) as reader:
            yield reader if reader.entry.key == key else _Renamed(reader, replace(reader.entry, key=key))

    def write(
        self, key: str, size: int, chunks: Chunks, replay: Replay | None = None, *, exclusive: bool = False
    ) -> Entry | None:
        entry = self.storage.write(self.stored_key(key), size, chunks, replay, exclusive=exclusive)
        return entry and replace(entry, key=key)

    def delete(self, key: str, version: str | None = None) -> None:
        self.storage.delete(self.stored_key(key), version)

    def recover(self, key: str) -> None:
        for each in spellings(key):
            self.storage.recover(each)

    def delete_older_versions(self, key: str) -> int:
        return sum(map(self.storage.delete_older_versions, spellings(key)))

    def write_mark(self, name: str, text: str) -> None:
        self.storage.write_mark(name, text)

    def partials(self, key: str | None = None) -> list[Partial]:
        return self.storage.partials(key)

    def abort(self, partial: Partial) -> None:
        self.storage.abort(partial)

    def stored_key(self, key: str) -> str:
        """The key as it is spelt in the storage, if it is there."""
        if len(candidates := spellings(key)) == 1:
            return key
        found = []
        for candidate in candidates:
            with suppress(Missing):
                found.append(self.storage.stat(candidate))
        return max(found, key=_age).key if found else key


def _age(entry: Entry) -> tuple[int, str]:
    """In whole seconds, since a bucket tells finer times in a listing than for one object."""
    return int(entry.modified), entry.key


@dataclass
class _Renamed:
    reader: Reader
    entry: Entry

    def chunks(self, begin: int = 0, end: int | None = None) -> Chunks:
        return self.reader.chunks(begin, end)

    def uncache(self) -> None:
        self.reader.uncache()
