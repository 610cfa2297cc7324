"""Judging the stored bytes of a body, and copying them. Neither takes a private key."""

import errno
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from sda_common.errors import SdaError
from sda_common.storage.base import Chunks, Missing, Reader, Storage
from sda_common.storage.digests import Digests, drain

Meter = Callable[[Chunks], Chunks]
"""Sees every byte that is read, to count or to slow it."""


@dataclass(frozen=True)
class Body:
    """What ingest recorded."""

    size: int
    sha256: str


@dataclass(frozen=True)
class Place:
    """An object that should end with a body."""

    storage: Storage
    key: str
    offset: int = 0
    """The length of the header, if the object is an upload."""


@dataclass(frozen=True)
class BodyReader:
    object: Reader
    offset: int

    def chunks(self, begin: int = 0, end: int | None = None) -> Chunks:
        return self.object.chunks(self.offset + begin, None if end is None else self.offset + end)


class Damage(SdaError):
    """The storage is there, and does not hold what ingest wrote."""


class Absence(Damage):
    pass


@contextmanager
def _unreadable_is_damage() -> Iterator[None]:
    """The storage has already told a failing volume apart, so these errors are of one file."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EIO, errno.EUCLEAN, errno.EBADMSG):
            raise Damage(f"it cannot be read: {error.strerror}") from error
        raise


@contextmanager
def opened(place: Place, body: Body) -> Iterator[BodyReader]:
    with ExitStack() as stack:
        try:
            with _unreadable_is_damage():
                copy = stack.enter_context(place.storage.open(place.key))
        except Missing as error:
            raise Absence(str(error)) from error
        if copy.entry.size != place.offset + body.size:
            raise Damage(f"it has {copy.entry.size:,} bytes instead of {place.offset + body.size:,}")
        yield BodyReader(copy, place.offset)


def readable(chunks: Chunks) -> Chunks:
    """Pass a copy's chunks on, and raise Damage if the disk cannot read them."""
    with _unreadable_is_damage():
        yield from chunks


def proven(chunks: Chunks, body: Body) -> Chunks:
    """Pass a copy's chunks on, and raise Damage instead of ending unless they were the body."""
    yield from (digests := Digests()).passing(readable(chunks))
    if digests.sha256 != body.sha256:
        raise Damage("its SHA-256 is not the recorded one")


def examine(place: Place, body: Body, meter: Meter) -> None:
    """Read the whole object from its storage, and not from this machine's cache. Raise Damage unless it is the body."""
    with opened(place, body) as copy:
        copy.object.uncache()
        drain(proven(meter(copy.chunks()), body))


def duplicate(source: Place, target: Place, body: Body, meter: Meter) -> None:
    """Copy the body and read the copy back. Damage means the source's, and then nothing has appeared at the target."""
    with opened(source, body) as good:
        target.storage.write(target.key, body.size, proven(meter(good.chunks()), body), good.chunks)
    try:
        examine(target, body, meter)
    except Damage as damage:
        raise SdaError(f"The new copy does not read back as it was written: {damage}") from damage
