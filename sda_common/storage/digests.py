"""Hashing a stream beside the thread that reads and writes it."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from sda_common.concurrency import HelperThread
from sda_common.storage.base import Chunks


def passing(chunks: Chunks, updates: Iterable[Callable[[memoryview], object]]) -> Chunks:
    """Pass the chunks on, and give each of them to every one of `updates`, which has a thread of its own."""
    with ExitStack() as stack:
        threads = [stack.enter_context(HelperThread(update)) for update in updates]
        for chunk in chunks:
            for thread in threads:
                thread.put(chunk)
            yield chunk


class Digests:
    def __init__(self, *, with_md5: bool = False) -> None:
        kinds = ("sha256", "md5") if with_md5 else ("sha256",)
        self._hashes = {kind: hashlib.new(kind, usedforsecurity=False) for kind in kinds}

    def passing(self, chunks: Chunks) -> Chunks:
        """The digests are known once these have been read to their end."""
        return passing(chunks, [each.update for each in self._hashes.values()])

    def of(self, chunks: Chunks) -> dict[str, str]:
        drain(self.passing(chunks))
        return self.by_kind

    @property
    def by_kind(self) -> dict[str, str]:
        return {kind: each.hexdigest() for kind, each in self._hashes.items()}

    @property
    def sha256(self) -> str:
        return self._hashes["sha256"].hexdigest()


def sha256_of(chunks: Chunks) -> str:
    return Digests().of(chunks)["sha256"]


def drain(chunks: Chunks) -> None:
    deque(chunks, maxlen=0)
