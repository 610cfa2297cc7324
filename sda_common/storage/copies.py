"""Judging a stored copy of a body, and making another. Neither takes a key."""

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

    key: str
    size: int
    sha256: str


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
def opened(storage: Storage, body: Body) -> Iterator[Reader]:
    with ExitStack() as stack:
        try:
            with _unreadable_is_damage():
                copy = stack.enter_context(storage.open(body.key))
        except Missing as error:
            raise Absence(str(error)) from error
        if copy.entry.size != body.size:
            raise Damage(f"it has {copy.entry.size:,} bytes instead of {body.size:,}")
        yield copy


def readable(chunks: Chunks) -> Chunks:
    """Pass a copy's chunks on, and raise Damage if the disk cannot read them."""
    with _unreadable_is_damage():
        yield from chunks


def proven(chunks: Chunks, body: Body) -> Chunks:
    """Pass a copy's chunks on, and raise Damage instead of ending unless they were the body."""
    yield from (digests := Digests()).passing(readable(chunks))
    if digests.sha256 != body.sha256:
        raise Damage("its SHA-256 is not the recorded one")


def examine(storage: Storage, body: Body, meter: Meter) -> None:
    """Read the whole copy, and raise Damage unless it is the body."""
    with opened(storage, body) as copy:
        drain(proven(meter(copy.chunks()), body))


def duplicate(source: Storage, target: Storage, body: Body, meter: Meter) -> None:
    """Copy the body and read the copy back. Damage means the source's, and then the target has not been touched."""
    with opened(source, body) as good:
        target.write(body.key, body.size, proven(meter(good.chunks()), body), good.chunks)
    try:
        target.uncache(body.key)
        examine(target, body, meter)
    except (Damage, Missing) as damage:
        raise SdaError(f"The new copy does not read back as it was written: {damage}") from damage
