"""Turning segments into plaintext, in memory."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from sda_common.crypt4gh.header import OpenHeader
from sda_common.crypt4gh.segments import NONCE_SIZE, SEGMENT_OVERHEAD


class BadSegment(Exception):
    def __init__(self, number: int) -> None:
        super().__init__(f"segment {number:,}")


class Decryptor:
    def __init__(self, header: OpenHeader) -> None:
        self._ciphers = deque(ChaCha20Poly1305(key) for key in header.data_keys)
        self._edits = EditList(header.edit_list)
        self._count = 0

    def decrypt(self, segments: Iterable[memoryview], buffer: memoryview) -> list[memoryview]:
        """Authenticate every segment, and return the pieces of `buffer` that the edit list keeps."""
        filled = 0
        for segment in segments:
            self._count += 1
            size = len(segment) - SEGMENT_OVERHEAD
            if size < 0 or not self._decrypt_into(buffer[filled : filled + size], segment):
                raise BadSegment(self._count)
            filled += size
        return list(self._edits.apply(buffer[:filled]))

    def _decrypt_into(self, plaintext: memoryview, segment: memoryview) -> bool:
        for _ in range(len(self._ciphers)):
            try:
                self._ciphers[0].decrypt_into(segment[:NONCE_SIZE], segment[NONCE_SIZE:], None, plaintext)
            except InvalidTag:
                self._ciphers.rotate(-1)  # the key that works stays in front
            else:
                return True
        return False


class EditList:
    """Lengths that alternate between discard and keep. What follows the last one gets the next turn."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._lengths = iter(lengths or [0])
        self._keeping = True
        self._left: float = 0

    def apply(self, plaintext: memoryview) -> Iterator[memoryview]:
        while plaintext:
            while not self._left:
                self._keeping = not self._keeping
                self._left = next(self._lengths, math.inf)
            size = int(min(self._left, len(plaintext)))
            if self._keeping:
                yield plaintext[:size]
            plaintext = plaintext[size:]
            self._left -= size
