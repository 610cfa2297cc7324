"""The hot path: from a body's bytes to the checksums of its plaintext.

MD5 cannot be shared between cores and is the slowest step, so it has a thread to itself that always has a buffer
waiting. So has SHA-256, which then goes on while the calling thread waits for the disk. All three release the GIL.
MD5 comes from cryptography, whose own OpenSSL is newer than the system's and computes it faster.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from cryptography.hazmat.primitives import hashes

from sda_common.concurrency import HelperThread
from sda_common.crypt4gh.header import OpenHeader
from sda_common.crypt4gh.segments import Segmenter
from sda_common.storage.base import Chunks
from verify.decryptor import Decryptor


@dataclass(frozen=True)
class Plaintext:
    size: int
    sha256: str
    md5: str
    seal: str
    """Of the body that it came from."""


def checksum(body: Chunks, header: OpenHeader, inspect: Callable[[memoryview], object]) -> Plaintext:
    """Raises BadSegment unless every segment is authentic."""
    segmenter, sha256, md5 = Segmenter(), hashlib.sha256(), hashes.Hash(hashes.MD5())
    size = 0
    with HelperThread(md5.update) as to_md5, HelperThread(sha256.update) as to_sha256:
        for plaintext in Decryptor(header).decrypt(segmenter.segments(body)):
            to_md5.put(plaintext)
            to_sha256.put(plaintext)
            inspect(plaintext)
            size += len(plaintext)
    return Plaintext(size, sha256.hexdigest(), md5.finalize().hex(), segmenter.seal)
