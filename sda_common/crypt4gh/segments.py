"""A body as a sequence of segments: a nonce, up to 64 KiB of ciphertext, and a tag."""

import hashlib
from collections.abc import Iterator

NONCE_SIZE = 12
TAG_SIZE = 16
PLAIN_SEGMENT_SIZE = 65536
SEGMENT_OVERHEAD = NONCE_SIZE + TAG_SIZE
SEGMENT_SIZE = PLAIN_SEGMENT_SIZE + SEGMENT_OVERHEAD


class Segmenter:
    """Cuts chunks of any length into segments, and keeps the body's seal.

    The seal is the SHA-256 of every segment's nonce and tag. A tag vouches for its segment's content, and the
    seal for the segments' order and number, so verify can prove a body without hashing all of it again.
    """

    def __init__(self) -> None:
        self._rest = bytearray()
        self._seal = hashlib.sha256()

    def feed(self, chunk: memoryview) -> Iterator[memoryview]:
        """The segments that this chunk completes. Only one that straddles two chunks is copied."""
        if self._rest:
            missing = SEGMENT_SIZE - len(self._rest)
            self._rest += chunk[:missing]
            chunk = chunk[missing:]
            if len(self._rest) < SEGMENT_SIZE:
                return
            yield self._sealed(memoryview(self._rest))
        whole = len(chunk) - len(chunk) % SEGMENT_SIZE
        for start in range(0, whole, SEGMENT_SIZE):
            yield self._sealed(chunk[start : start + SEGMENT_SIZE])
        self._rest = bytearray(chunk[whole:])

    def end(self) -> Iterator[memoryview]:
        """The short last segment, if there is one."""
        if self._rest:
            yield self._sealed(memoryview(self._rest))
            self._rest = bytearray()

    @property
    def seal(self) -> str:
        return self._seal.hexdigest()

    def _sealed(self, segment: memoryview) -> memoryview:
        self._seal.update(segment[:NONCE_SIZE])
        self._seal.update(segment[-TAG_SIZE:])
        return segment
