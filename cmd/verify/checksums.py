"""The hot path: from a body's bytes to the checksums of its plaintext.

MD5 cannot be shared between cores and is the slowest step, so it has a thread to itself that always has a buffer
waiting. A second thread decrypts and computes SHA-256. Both release the GIL.
"""

import hashlib
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from sda_common.concurrency import Lane
from sda_common.crypt4gh.header import OpenHeader
from sda_common.crypt4gh.segments import SEGMENT_SIZE, Segmenter
from sda_common.storage.base import Chunks
from verify.decrypting import Decryptor

_BUFFERS = 4


@dataclass(frozen=True)
class Plaintext:
    size: int
    sha256: str
    md5: str
    seal: str
    """Of the body that it came from."""


async def checksum(body: Chunks, header: OpenHeader) -> Plaintext:
    """Raises BadSegment unless every segment is authentic."""
    segmenter, decryptor = Segmenter(), Decryptor(header)
    sha256, md5 = hashlib.sha256(), hashlib.md5(usedforsecurity=False)
    buffers = deque(bytearray() for _ in range(_BUFFERS))
    size = 0

    def decrypt(segments: Iterable[memoryview], room: int) -> list[memoryview]:
        nonlocal size
        buffers.rotate()
        if len(buffers[0]) < room:
            buffers[0] = bytearray(room)
        pieces = decryptor.decrypt(segments, memoryview(buffers[0]))
        for piece in pieces:
            sha256.update(piece)
            size += len(piece)
        return pieces

    def update_md5(pieces: list[memoryview]) -> None:
        for piece in pieces:
            md5.update(piece)

    # The backlog leaves one buffer that MD5 is done with, to decrypt into.
    with Lane() as decrypting, Lane(backlog=_BUFFERS - 1) as hashing:
        async for chunk in body:
            pieces = await decrypting.start(decrypt, segmenter.feed(chunk), len(chunk) + SEGMENT_SIZE)
            await hashing.queue(update_md5, pieces)
        await hashing.queue(update_md5, await decrypting.start(decrypt, segmenter.end(), SEGMENT_SIZE))
        await hashing.finish()
    return Plaintext(size, sha256.hexdigest(), md5.hexdigest(), segmenter.seal)
