"""The one interface to an inbox, an archive or any other place where the node keeps things."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from sda_common.concurrency import Lane, checkpoint
from sda_common.errors import SdaError

CHUNK_SIZE = 4 * 2**20

Chunks = Iterator[memoryview]
"""Bytes in pieces of at most CHUNK_SIZE. Buffers are reused: a writable piece lasts as long as a Lane may hold it."""

Replay = Callable[[int, int], Chunks]
"""Gives the bytes between two offsets of a stream once more."""


class Missing(SdaError):
    """The storage is there and the object is not."""


class NotAFile(Missing):
    """A folder, link, pipe or device has the name. It has not been opened."""


class Changed(SdaError):
    """The object was written to, or replaced, while it was read."""


class Taken(SdaError):
    """There is an object under the key already."""


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    size: int
    modified: float
    version: str
    """Differs whenever the content may differ."""
    identity: str | None = None
    """Stays the same across a rename, on storage that has renames."""


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """Folders that could not be listed, each with a slash at its end. Nothing is known of what they hold."""


@dataclass(frozen=True)
class Partial:
    """What an unfinished write has left."""

    key: str
    handle: str


class Reader(Protocol):
    entry: Entry

    def chunks(self, begin: int = 0, end: int | None = None, size: int = CHUNK_SIZE) -> Chunks:
        """The bytes of the version that was opened. Raises Changed rather than end on anything else."""


class Storage(ABC):
    """Objects under literal keys. Every method blocks, and raises Outage when the storage as a whole is away."""

    buffer_mib: int
    """The most that one job holds in memory for reading or writing here, whatever the size of its file."""

    @abstractmethod
    def check(self, *, writing: bool = False) -> None: ...

    @abstractmethod
    def scan(self) -> Listing: ...

    @abstractmethod
    def stat(self, key: str) -> Entry: ...

    @abstractmethod
    def open(self, key: str) -> AbstractContextManager[Reader]: ...

    @abstractmethod
    def write(
        self, key: str, size: int, chunks: Chunks, replay: Replay | None = None, *, exclusive: bool = False
    ) -> None:
        """Store `size` bytes durably, all at once or not at all: if `chunks` raises, nothing appears.

        Clears what earlier writes to the key have left. With `replay`, a write survives a short outage.
        An `exclusive` one raises Taken rather than replace an object.
        """

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove the object and any unfinished write to it. Neither has to exist."""

    @abstractmethod
    def remove(self, entry: Entry) -> None:
        """Remove this version of an object. Raises Changed if there is another, and leaves unfinished writes alone."""

    @abstractmethod
    def uncache(self, key: str) -> None:
        """Have the next read come from the storage itself, and not from this machine's memory."""

    @abstractmethod
    def partials(self, key: str | None = None) -> list[Partial]:
        """The unfinished writes to one key, or to any."""

    @abstractmethod
    def abort(self, partial: Partial) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def _abort_writes(self, key: str) -> None:
        for partial in self.partials(key):
            self.abort(partial)


class Buffers:
    """Hands out the same few buffers in turn: one to fill, and those that a Lane may still hold."""

    def __init__(self) -> None:
        self._ring = deque(bytearray() for _ in range(Lane.BACKLOG + 1))

    def next(self, size: int) -> memoryview:
        self._ring.rotate()
        if len(self._ring[0]) < size:
            self._ring[0] = bytearray(size)
        return memoryview(self._ring[0])[:size]


def exactly(size: int, chunks: Chunks) -> Chunks:
    """Pass the chunks on, and raise unless they add up to `size`."""
    for chunk in chunks:
        size -= len(chunk)
        if size < 0:
            break
        checkpoint()
        yield chunk
    if size:
        raise Changed("the data to store does not have the size that was given")
