"""Turning segments into plaintext, in memory."""

import math
from collections import deque
from collections.abc import Iterable, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from sda_common.concurrency import HelperThread
from sda_common.crypt4gh.header import OpenHeader
from sda_common.crypt4gh.segments import NONCE_SIZE, PLAIN_SEGMENT_SIZE, SEGMENT_OVERHEAD
from sda_common.storage.base import Chunks

_LARGEST_BUFFER = 2**20


class BadSegment(Exception):
    def __init__(self, number: int) -> None:
        super().__init__(f"segment {number:,}")


class Decryptor:
    def __init__(self, header: OpenHeader) -> None:
        self._ciphers = deque(ChaCha20Poly1305(key) for key in header.data_keys)
        self._edits = EditList(header.edit_list)

    def decrypt(self, segments: Iterable[memoryview]) -> Chunks:
        """Authenticate every segment, and give what the edit list keeps."""
        buffers = _Buffers()
        buffer, filled = buffers.next(PLAIN_SEGMENT_SIZE), 0  # a small file needs no more than this one
        for number, segment in enumerate(segments, 1):
            size = len(segment) - SEGMENT_OVERHEAD
            if filled + size > len(buffer):
                yield self._edits.apply(buffer[:filled])
                buffer, filled = buffers.next(min(4 * len(buffer), _LARGEST_BUFFER)), 0
            if size < 0 or not self._decrypt_into(buffer[filled : filled + size], segment):
                raise BadSegment(number)
            filled += size
        yield self._edits.apply(buffer[:filled])

    def _decrypt_into(self, plaintext: memoryview, segment: memoryview) -> bool:
        for _ in range(len(self._ciphers)):
            try:
                self._ciphers[0].decrypt_into(segment[:NONCE_SIZE], segment[NONCE_SIZE:], None, plaintext)
            except InvalidTag:
                self._ciphers.rotate(-1)  # the key that works stays in front
            else:
                return True
        return False


class _Buffers:
    """Hands out the same few buffers in turn: one to fill, and those that a HelperThread may still hold."""

    def __init__(self) -> None:
        self._ring = deque(bytearray() for _ in range(HelperThread.BACKLOG + 1))

    def next(self, size: int) -> memoryview:
        self._ring.rotate()
        if len(self._ring[0]) < size:
            self._ring[0] = bytearray(size)
        return memoryview(self._ring[0])[:size]


class EditList:
    """Lengths that alternate between discard and keep. What follows the last one gets the next turn."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._lengths = iter(lengths or [0])
        self._keeping = True
        self._left: float = 0

    def apply(self, plaintext: memoryview) -> memoryview:
        """Close the gaps that are discarded from the next stretch of plaintext, in place."""
        seen = kept = 0
        while seen < len(plaintext):
            while not self._left:
                self._keeping = not self._keeping
                self._left = next(self._lengths, math.inf)
            size = int(min(self._left, len(plaintext) - seen))
            if self._keeping:
                if kept < seen:
                    plaintext[kept : kept + size] = plaintext[seen : seen + size]
                kept += size
            seen += size
            self._left -= size
        return plaintext[:kept]
