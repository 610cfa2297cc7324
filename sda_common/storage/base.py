"""The one interface to an inbox, an archive or any other place where the node keeps things."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from sda_common.concurrency import checkpoint
from sda_common.errors import Outage, SdaError

CHUNK_SIZE = 4 * 2**20

OWN_FOLDER = ".sda"
"""In the root of each of the node's storages. It holds the marks, and in a POSIX storage the unfinished writes."""

IDENTITY, STAMP = "identity", "stamp"
"""The marks: small texts that say whose storage this is, and how far the node had come when it last wrote there."""

Chunks = Iterator[memoryview]
"""Bytes in pieces of at most CHUNK_SIZE. A writable piece lasts only as long as a HelperThread may hold it."""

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


class Unguarded(SdaError):
    """The storage cannot delete one version of an object without the risk of deleting a newer one."""


class Locked(SdaError):
    """The bucket keeps this version until its retention ends."""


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
    unreadable: dict[str, str] = field(default_factory=dict)
    """Folders that could not be listed, each with a slash at its end, and why. Nothing is known of what they hold."""


@dataclass(frozen=True)
class Partial:
    """What an unfinished write has left."""

    key: str
    handle: str


class Reader(Protocol):
    entry: Entry

    def chunks(self, begin: int = 0, end: int | None = None) -> Chunks:
        """The bytes of the version that was opened. Raises Changed rather than end on anything else."""

    def uncache(self) -> None:
        """Have the next read come from the storage itself, and not from this machine's memory."""


class Storage(ABC):
    """Objects under literal keys. Every method blocks, and raises Outage when the storage as a whole is away."""

    location: str

    buffer_mib: int
    """The most that one task holds in memory for reading or writing here, whatever the size of its file."""

    @abstractmethod
    def expect(self, identity: str | None) -> None:
        """From now on, count as away unless the storage carries this identity. With None, it needs none."""

    @abstractmethod
    def read_mark(self, name: str) -> str | None:
        """Works whatever the storage's identity is."""

    @abstractmethod
    def write_mark(self, name: str, text: str) -> None: ...

    @abstractmethod
    def check(self, *, writing: bool = False) -> None: ...

    @abstractmethod
    def scan(self, prefix: str = "", enough: float = math.inf) -> Listing:
        """The objects whose keys start with `prefix`. It may stop once it has found `enough` of them."""

    @abstractmethod
    def stat(self, key: str) -> Entry: ...

    @abstractmethod
    def sizes_of(self, keys: Collection[str]) -> dict[str, int]:
        """Of those among many objects that exist."""

    @abstractmethod
    def open(self, key: str) -> AbstractContextManager[Reader]: ...

    @abstractmethod
    def write(
        self, key: str, size: int, chunks: Chunks, replay: Replay | None = None, *, exclusive: bool = False
    ) -> Entry | None:
        """Store `size` bytes durably, all at once or not at all: if `chunks` raises, nothing appears.

        Clears what earlier writes to the key have left. With `replay`, any write survives a short outage.
        An `exclusive` one raises Taken rather than replace an object.
        Returns the object that was written, or None if another has already taken its place.
        """

    @abstractmethod
    def delete(self, key: str, version: str | None = None) -> None:
        """Remove an object, if it exists. In the node, only preservation/deletion.py calls this.

        Given a `version`, it raises Changed rather than remove another, even one that lands at that very instant.
        """

    @abstractmethod
    def recover(self, key: str) -> None:
        """Undo what a crash in the middle of deleting a version has left."""

    @abstractmethod
    def partials(self, key: str | None = None) -> list[Partial]:
        """The unfinished writes to one key, or to any."""

    @abstractmethod
    def abort(self, partial: Partial) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def copy_within_server(self, key: str, source: Reader, offset: int, count: Callable[[int], None]) -> bool:
        """Store an object's bytes from `offset` on without reading them, and say whether this storage could do that.

        `count` is told of each part that has been copied.
        """
        return False

    def delete_older_versions(self, key: str) -> int:
        """Remove what a bucket keeps of objects that were replaced or deleted, and say how many there were."""
        return 0

    def room(self) -> int | None:
        """How many more bytes fit, if the storage can tell."""
        return None

    def exists(self, key: str) -> bool:
        try:
            self.stat(key)
        except Missing:
            return False
        return True

    def abort_writes(self, key: str) -> None:
        for partial in self.partials(key):
            self.abort(partial)


def require_identity(location: str, expected: str, found: str | None) -> None:
    if found is None:
        advice = "Mount it, or correct its settings. If it is new, or the node was upgraded, run `sda storage prepare`."
        raise Outage(f"{location} has no identity, and so seems not to be mounted. {advice}")
    if found != expected:
        raise Outage(f"{location} has the identity of another storage. Mount the right one, or correct its settings.")


def exactly(size: int, chunks: Chunks) -> Chunks:
    """Pass the chunks on, and raise unless they add up to `size`."""
    for chunk in chunks:
        size -= len(chunk)
        if size < 0:
            break
        checkpoint()
        yield chunk
    if size:
        raise Changed("the data does not have the size that it had")
