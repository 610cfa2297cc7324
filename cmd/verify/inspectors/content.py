"""Telling a file's format from its first bytes."""

import re
import zlib
from contextlib import suppress

_HEAD_SIZE, _TAIL_SIZE = 2**16, 64

_FORMATS = {
    "Crypt4GH": re.compile(rb"crypt4gh\x01\0\0\0"),
    "BAM": re.compile(rb"BAM\x01"),
    "CRAM": re.compile(rb"CRAM[\x01-\x04]"),
    "BCF": re.compile(rb"BCF[\x02\x04]"),
    "VCF": re.compile(rb"(\xef\xbb\xbf)?##fileformat=VCF"),
    "SAM": re.compile(rb"@(HD|SQ|RG|PG|CO)\t"),
    "FASTQ": re.compile(rb"@[^\n]*\n[A-Za-z0-9.=*\r\n-]*(\n\+|\Z)"),  # a long read may fill all that we look at
}
_GZIP = b"\x1f\x8b\x08"
_BGZF = re.compile(rb"\x1f\x8b\x08\x04.{8}BC\x02\0", re.DOTALL)


class Ends:
    """A base for inspectors that need only the first and the last bytes."""

    def __init__(self, filepath: str) -> None:
        self.filepath = filepath
        self.head = self.tail = b""

    def feed(self, plaintext: memoryview) -> None:
        self.head += plaintext[: _HEAD_SIZE - len(self.head)]
        self.tail = (self.tail + plaintext[-_TAIL_SIZE:])[-_TAIL_SIZE:]

    @property
    def compression(self) -> str | None:
        return "BGZF" if _BGZF.match(self.head) else "gzip" if self.head.startswith(_GZIP) else None

    @property
    def format(self) -> str | None:
        start = _inflated(self.head) if self.compression else self.head
        return next((name for name, pattern in _FORMATS.items() if pattern.match(start)), None)


def _inflated(data: bytes) -> bytes:
    start = b""
    with suppress(zlib.error):
        while data and len(start) < _HEAD_SIZE:  # BGZF is many small gzip members
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
            start += inflater.decompress(data, _HEAD_SIZE)
            data = inflater.unused_data
    return start
