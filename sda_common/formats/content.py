"""Telling a file's format from its first bytes."""

import re
import zlib
from contextlib import suppress

_HEAD_SIZE = 2**16

_FORMATS = {
    "Crypt4GH": re.compile(rb"crypt4gh\x01\0\0\0"),
    "BAM": re.compile(rb"BAM\x01"),
    "CRAM": re.compile(rb"CRAM[\x01-\x04]"),
    "BCF": re.compile(rb"BCF[\x02\x04]"),
    "VCF": re.compile(rb"(\xef\xbb\xbf)?##fileformat=VCF"),
    "SAM": re.compile(rb"@(HD|SQ|RG|PG|CO)\t"),
    "FASTQ": re.compile(rb"@[^\n]*\n[A-Za-z0-9.=*\r\n-]*(\n\+|\Z)"),  # a long read may fill all that we look at
}
GZIP_START = b"\x1f\x8b\x08"
BGZF_START = re.compile(rb"\x1f\x8b\x08\x04.{6}\x06\0BC\x02\0(..)", re.DOTALL)
"""A block's header. Its last two bytes are the block's size, less one."""


class Head:
    """A base for inspectors that need the first bytes."""

    def __init__(self, filepath: str) -> None:
        self.filepath = filepath
        self.head = b""

    def feed(self, plaintext: memoryview) -> None:
        self.head += plaintext[: _HEAD_SIZE - len(self.head)]

    @property
    def compression(self) -> str | None:
        return "BGZF" if BGZF_START.match(self.head) else "gzip" if self.head.startswith(GZIP_START) else None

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
