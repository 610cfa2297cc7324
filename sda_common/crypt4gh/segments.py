"""A body as a sequence of segments: a nonce, up to 64 KiB of ciphertext, and a tag."""

import hashlib
from collections.abc import Iterable, Iterator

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

    def segments(self, body: Iterable[memoryview]) -> Iterator[memoryview]:
        for chunk in body:
            yield from self.cut(chunk)
        yield from self.end()

    def cut(self, chunk: memoryview) -> list[memoryview]:
        """Only a segment that straddles two chunks is copied."""
        segments = []
        if self._rest:
            missing = SEGMENT_SIZE - len(self._rest)
            self._rest += chunk[:missing]
            chunk = chunk[missing:]
            if len(self._rest) < SEGMENT_SIZE:
                return []
            segments.append(memoryview(self._rest))
        whole = len(chunk) - len(chunk) % SEGMENT_SIZE
        segments += [chunk[at : at + SEGMENT_SIZE] for at in range(0, whole, SEGMENT_SIZE)]
        self._rest = bytearray(chunk[whole:])
        return self._sealed(segments)

    def end(self) -> list[memoryview]:
        rest, self._rest = self._rest, bytearray()
        return self._sealed([memoryview(rest)] if rest else [])

    @property
    def seal(self) -> str:
        return self._seal.hexdigest()

    def _sealed(self, segments: list[memoryview]) -> list[memoryview]:
        for segment in segments:
            self._seal.update(segment[:NONCE_SIZE])
            self._seal.update(segment[-TAG_SIZE:])
        return segments
