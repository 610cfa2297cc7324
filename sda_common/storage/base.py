"""The one interface to an inbox or an archive."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol

from sda_common.errors import SdaError

CHUNK_SIZE = 2 * 2**20

Chunks = AsyncIterator[memoryview]
"""Bytes in pieces of at most CHUNK_SIZE. A piece is never overwritten, so it may be kept or given to a thread."""

Replay = Callable[[int, int], Chunks]
"""Gives the bytes between two offsets of a stream once more."""


class Missing(SdaError):
    """The storage is there and the object is not."""


class NotAFile(Missing):
    """A folder, link, pipe or device has the name. It has not been opened."""


class Changed(SdaError):
    """The object was written to, or replaced, while it was read."""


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
    modified: float


class Reader(Protocol):
    entry: Entry

    def chunks(self, start: int = 0, stop: int | None = None) -> Chunks:
        """The bytes of the version that was opened. Raises Changed rather than end on anything else."""


class Storage(ABC):
    """Objects under literal keys. Every method raises Outage when the storage as a whole is away."""

    @abstractmethod
    async def check(self, *, writing: bool = False) -> None: ...

    @abstractmethod
    async def scan(self) -> Listing: ...

    @abstractmethod
    async def stat(self, key: str) -> Entry: ...

    @abstractmethod
    def open(self, key: str) -> AbstractAsyncContextManager[Reader]: ...

    @abstractmethod
    async def write(self, key: str, size: int, chunks: Chunks, replay: Replay | None = None) -> None:
        """Store `size` bytes durably, all at once or not at all: if `chunks` raises, nothing appears.

        Clears what earlier writes to the key have left. With `replay`, a write survives a short outage.
        """

    @abstractmethod
    async def delete(self, key: str) -> None:
        """Remove the object and any unfinished write to it. Neither has to exist."""

    @abstractmethod
    async def partials(self, key: str | None = None) -> list[Partial]:
        """The unfinished writes to one key, or to any."""

    @abstractmethod
    async def abort(self, partial: Partial) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...


async def exactly(size: int, chunks: Chunks) -> Chunks:
    """Pass the chunks on, and raise unless they add up to `size`."""
    async for chunk in chunks:
        size -= len(chunk)
        if size < 0:
            break
        yield chunk
    if size:
        raise Changed("the data to store does not have the size that was given")
