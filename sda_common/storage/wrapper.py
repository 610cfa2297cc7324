"""The base of a storage that stands in front of another. It passes on whatever only reads."""

import math
from collections.abc import Collection
from contextlib import AbstractContextManager

from sda_common.storage.base import Entry, Listing, Reader, Storage


class Wrapper(Storage):
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.location = storage.location
        self.buffer_mib = storage.buffer_mib

    def expect(self, identity: str | None) -> None:
        self.storage.expect(identity)

    def read_mark(self, name: str) -> str | None:
        return self.storage.read_mark(name)

    def check(self, *, writing: bool = False) -> None:
        self.storage.check(writing=writing)

    def scan(self, prefix: str = "", enough: float = math.inf) -> Listing:
        return self.storage.scan(prefix, enough)

    def stat(self, key: str) -> Entry:
        return self.storage.stat(key)

    def sizes_of(self, keys: Collection[str]) -> dict[str, int]:
        return self.storage.sizes_of(keys)

    def open(self, key: str) -> AbstractContextManager[Reader]:
        return self.storage.open(key)

    def room(self) -> int | None:
        return self.storage.room()

    def close(self) -> None:
        self.storage.close()
