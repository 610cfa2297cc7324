"""Keeps what is not encrypted off the disk, by how it starts. This guards against mistakes, not against malice."""

import re
import struct
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress

from inbox.bundles import TAR_MAGIC, TAR_MAGIC_AT, ZIP_MAGIC, is_clutter, starts_as_bundle
from sda_common.crypt4gh.header import MAGIC
from sda_common.errors import BadUpload, UploadProblem

LOOK_BACK = 8192
"""More than a member's header and first bytes take."""

_BGZF_BLOCK = b"\0\xff\6\0BC\2\0"
_ZIP_HEADER = struct.Struct("<4sHHH8xI4xHH")
_ZIP_METHODS = {0, 8, 9, 12, 14, 93, 95, 98, 99}
_SIZES_COME_LATER = 8


class Gate:
    """Sees an upload's bytes before they are written. A bundle passes while each member starts as Crypt4GH."""

    def __init__(self) -> None:
        self.is_open = False
        self.is_bundle = False
        self._recent = b""
        self._has_resumed = False

    def resume(self, head: bytes, tail: bytes) -> None:
        """Go on from the two ends of what is there."""
        self.admit(head)
        self._recent, self._has_resumed = tail, not self.is_bundle

    def begin_in_the_middle(self, is_bundle: bool | None) -> None:
        """For a later part of an upload in parts. `is_bundle` is None if nobody has seen how the upload starts."""
        self.is_open, self.is_bundle, self._has_resumed = True, bool(is_bundle), is_bundle is None

    def admit(self, data: bytes | memoryview) -> None:
        if self._has_resumed and _looks_plain(bytes(data[: 2**17])):  # such as the original of the file that was begun
            raise BadUpload(UploadProblem.NOT_CRYPT4GH)
        self._has_resumed = False
        if self.is_open and not self.is_bundle:
            return
        window = self._recent + data
        if not self.is_open:
            self.is_bundle = starts_as_bundle(window)
            self.is_open = self.is_bundle or window.startswith(MAGIC)
            if not self.is_open and len(window) >= TAR_MAGIC_AT + len(TAR_MAGIC):
                raise BadUpload(UploadProblem.NOT_CRYPT4GH)
        for name, start in (*_zip_members(window), *_tar_members(window)) if self.is_bundle else ():
            if not (MAGIC.startswith(start) or is_clutter(name)):
                raise BadUpload(UploadProblem.NOT_CRYPT4GH, name)
        self._recent = window[-LOOK_BACK:]


def _looks_plain(data: bytes) -> bool:
    """The middle of a file has no magic, but ciphertext does not shrink and has no BGZF blocks."""
    return _BGZF_BLOCK in data or len(zlib.compress(data, 1)) < 0.9 * len(data)


# Members are found by their signatures, which needs no state but the last bytes, and so survives a resumed upload.
# Ciphertext has the whole of such a header by chance about once in an exabyte.


def _zip_members(window: bytes) -> Iterator[tuple[str, bytes]]:
    for found in re.finditer(re.escape(ZIP_MAGIC), window):
        with suppress(struct.error):  # the rest of it comes with the next bytes
            _, version, flags, method, size, name_size, extra_size = _ZIP_HEADER.unpack_from(window, found.start())
            name_at = found.start() + _ZIP_HEADER.size
            name, at = window[name_at : name_at + name_size].decode(errors="replace"), name_at + name_size + extra_size
            is_header = version % 256 < 64 and version < 0x2000 and method in _ZIP_METHODS
            if is_header and 0 < name_size <= 1024 and extra_size < 4096 and (size or flags & _SIZES_COME_LATER):
                yield name, _inflated(window[at : at + 1024]) if method else window[at : at + len(MAGIC)]


def _inflated(data: bytes) -> bytes:
    try:
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, len(MAGIC))
    except zlib.error:
        return data


def _tar_members(window: bytes) -> Iterator[tuple[str, bytes]]:
    for found in re.finditer(TAR_MAGIC, window):
        with suppress(tarfile.HeaderError):
            at = found.start() - TAR_MAGIC_AT + tarfile.BLOCKSIZE
            member = tarfile.TarInfo.frombuf(window[max(at - tarfile.BLOCKSIZE, 0) : at], "utf-8", "replace")
            if member.isreg():  # its size may be in an extended header, so an empty one is refused along with the rest
                yield member.name, window[at : at + len(MAGIC)]
