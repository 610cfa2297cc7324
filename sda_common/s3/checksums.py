"""The checksums that S3 clients send with a body."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Protocol

import anycrc


class Checksum(Protocol):
    def update(self, data: bytes | memoryview, /) -> None: ...
    def digest(self) -> bytes: ...


class Crc:
    """Has what is needed of hashlib's interface."""

    def __init__(self, model: anycrc.CRC, size: int) -> None:
        self._model, self._size = model, size
        self._value: int = model.calc(b"")

    def update(self, data: bytes | memoryview, /) -> None:
        self._value = self._model.calc(data, self._value)

    def append(self, digest: bytes, size: int) -> None:
        """Go on as if the bytes that have this CRC and size had been given."""
        self._value = self._model.combine(self._value, int.from_bytes(digest), size)

    def digest(self) -> bytes:
        return self._value.to_bytes(self._size)


CRCS = {
    "crc32": partial(Crc, anycrc.Model("CRC32"), 4),
    "crc32c": partial(Crc, anycrc.Model("CRC32-ISCSI"), 4),
    "crc64nvme": partial(Crc, anycrc.Model("CRC64-NVME"), 8),
}
CHECKSUMS: dict[str, Callable[[], Checksum]] = {
    **CRCS,
    "md5": partial(hashlib.md5, usedforsecurity=False),
    "sha1": partial(hashlib.sha1, usedforsecurity=False),
    "sha256": hashlib.sha256,
    "sha512": hashlib.sha512,
}
"""By the names that follow `x-amz-checksum-`."""
