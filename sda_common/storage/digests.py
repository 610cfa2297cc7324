import hashlib
from collections import deque
from contextlib import ExitStack

from sda_common.concurrency import Lane
from sda_common.storage.base import Chunks


class Digests:
    """Hashes of a stream. Each has a thread of its own, beside the one that reads and writes."""

    def __init__(self, *, with_md5: bool = False, start: bytes = b"") -> None:
        kinds = ("sha256", "md5") if with_md5 else ("sha256",)
        self._hashes = {kind: hashlib.new(kind, start, usedforsecurity=False) for kind in kinds}

    def passing(self, chunks: Chunks) -> Chunks:
        """The digests are known once these have been read to their end."""
        with ExitStack() as threads:
            lanes = [threads.enter_context(Lane(each.update)) for each in self._hashes.values()]
            for chunk in chunks:
                for lane in lanes:
                    lane.put(chunk)
                yield chunk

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
