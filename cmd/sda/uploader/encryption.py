"""A local file as the bytes that are uploaded for it. Any stretch of them can be made again, and comes out the same."""

import hashlib
import hmac
import os
from collections.abc import Iterator
from typing import BinaryIO

from cryptography.hazmat.primitives.ciphers.aead import AESGCM, ChaCha20Poly1305

from sda_common.crypt4gh.header import MAGIC, OpenHeader
from sda_common.crypt4gh.segments import NONCE_SIZE, PLAIN_SEGMENT_SIZE, SEGMENT_OVERHEAD, SEGMENT_SIZE
from sda_common.errors import SdaError

READ_SIZE = 16 * PLAIN_SEGMENT_SIZE


class SourceChanged(SdaError):
    def __init__(self) -> None:
        super().__init__("It changed while it was read. Upload it when it is no longer written to.")


def is_encrypted(start: bytes) -> bool:
    return start.startswith(MAGIC)


def reads(file: BinaryIO, begin: int, end: int) -> Iterator[bytes]:
    file.seek(begin)
    for at in range(begin, end, READ_SIZE):
        if len(data := file.read(size := min(READ_SIZE, end - at))) < size:
            raise SourceChanged
        yield data


class AsItIs:
    """For a file that is encrypted already."""

    header = b""

    def size_of(self, begin: int, end: int) -> int:
        """The size of what is uploaded for the file's bytes between two offsets. `begin` is a segment's start."""
        return end - begin

    def chunks(self, data: Iterator[bytes], begin: int) -> Iterator[memoryview]:
        return map(memoryview, data)


class Encryption(AsItIs):
    """All its keys follow from one secret.

    A segment's nonce is a keyed hash of its number and its plaintext. So an upload that is taken up again after the
    file has changed cannot use a nonce for a second plaintext. GMAC condenses the plaintext first, since it is eight
    times as fast as any hash. Its tag is never shown, which is what makes it safe with a nonce that is fixed.
    """

    def __init__(self, recipient: bytes, secret: bytes | None = None, header: bytes | None = None) -> None:
        """To go on with an upload, give the secret and the header that it began with."""
        secret = secret or os.urandom(32)
        data_key, gmac_key, self._nonce_key = (
            hmac.digest(secret, use, "sha256") for use in (b"data", b"gmac", b"nonce")
        )
        self._cipher, self._gmac = ChaCha20Poly1305(data_key), AESGCM(gmac_key)
        self.header = header or OpenHeader((data_key,)).seal_for(recipient)

    def size_of(self, begin: int, end: int) -> int:
        segment_count = -(-(end - begin) // PLAIN_SEGMENT_SIZE)
        return end - begin + segment_count * SEGMENT_OVERHEAD + (0 if begin else len(self.header))

    def chunks(self, data: Iterator[bytes], begin: int) -> Iterator[memoryview]:
        if not begin:
            yield memoryview(self.header)
        for plaintext in data:
            yield self._encrypted(memoryview(plaintext), begin // PLAIN_SEGMENT_SIZE)
            begin += len(plaintext)

    def _encrypted(self, plaintext: memoryview, first_number: int) -> memoryview:
        starts = range(0, len(plaintext), PLAIN_SEGMENT_SIZE)
        segments = memoryview(bytearray(len(plaintext) + len(starts) * SEGMENT_OVERHEAD))
        for index, start in enumerate(starts):
            piece = plaintext[start : start + PLAIN_SEGMENT_SIZE]
            segment = segments[index * SEGMENT_SIZE :][: len(piece) + SEGMENT_OVERHEAD]
            segment[:NONCE_SIZE] = nonce = self._nonce(first_number + index, piece)
            self._cipher.encrypt_into(nonce, piece, None, segment[NONCE_SIZE:])
        return segments.toreadonly()

    def _nonce(self, number: int, plaintext: memoryview) -> bytes:
        tag = self._gmac.encrypt(bytes(NONCE_SIZE), b"", plaintext)
        return hashlib.blake2s(number.to_bytes(8) + tag, key=self._nonce_key, digest_size=NONCE_SIZE).digest()
