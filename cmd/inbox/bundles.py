"""Zip and tar files of Crypt4GH files. Nothing that a bundle says of itself is trusted."""

import io
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO

from sda_common.concurrency import checkpoint
from sda_common.errors import BadUpload, UploadProblem
from sda_common.storage.base import CHUNK_SIZE, Chunks, Reader

ZIP_MAGIC = b"PK\3\4"
TAR_MAGIC, TAR_MAGIC_AT = b"ustar", 257

_ZIP_INDEX_MAGIC = b"PK\1\2"
_ZIP_NAME_IS_UTF_8 = 0x800
_LARGEST_INDEX = 64 * 2**20
_CLUTTER = re.compile(r"(^|/)(__MACOSX/.*|\._[^/]*|\.DS_Store|Thumbs\.db|desktop\.ini|)$")


def starts_as_bundle(start: bytes) -> bool:
    return start.startswith(ZIP_MAGIC) or start.startswith(TAR_MAGIC, TAR_MAGIC_AT)


def is_named_as_bundle(name: str) -> bool:
    return name.lower().endswith((".zip", ".tar"))


def is_bundle(upload: Reader) -> bool:
    """By both name and content, so that nothing else goes unannounced."""
    return is_named_as_bundle(upload.entry.key) and starts_as_bundle(_Seekable(upload).read(512))


def is_clutter(name: str) -> bool:
    """A folder, or what a desktop adds to a bundle unasked."""
    return bool(_CLUTTER.search(name))


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    _open: Callable[[], IO[bytes] | None]
    _read_in_place: Callable[[], Chunks] | None = None
    """For a large member that is stored as it is. Going through a file object would copy its bytes three times."""

    def start(self, size: int) -> bytes:
        return bytes(next(self._read(size), b""))

    def chunks(self) -> Chunks:
        return self._read_in_place() if self._read_in_place else self._read(CHUNK_SIZE)

    def _read(self, size: int) -> Chunks:
        file = self._open()
        assert file
        with file:
            while chunk := file.read(size):
                yield memoryview(chunk)


@contextmanager
def members_of(bundle: Reader, most: int) -> Iterator[Iterator[Member]]:
    """The members can be opened, again and again, within the block."""
    file = _Seekable(bundle)
    is_zip = file.read(len(ZIP_MAGIC)) == ZIP_MAGIC
    file.seek(0)
    try:
        yield _in_zip(file, most) if is_zip else _in_tar(file, bundle)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, UnicodeError, NotImplementedError) as error:
        raise BadUpload(UploadProblem.BAD_BUNDLE, f"it is damaged or cut short: {error}") from error


def _in_zip(file: "_Seekable", most: int) -> Iterator[Member]:
    file.most_in_index = 3 * most + 100  # with their folders and clutter
    archive = zipfile.ZipFile(file)
    file.most_in_index = None
    for each in archive.infolist():
        name = _name_of(each).replace("\\", "/")  # as some Windows tools write it
        if stat.S_IFMT(each.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise BadUpload(UploadProblem.BAD_BUNDLE, f"{name} is a link or a special file")
        if each.flag_bits & 1 or each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BadUpload(UploadProblem.BAD_BUNDLE, f"{name} has a password, or an unusual compression")
        if not is_clutter(name):
            yield Member(name, each.file_size, partial(archive.open, each))


def _name_of(member: zipfile.ZipInfo) -> str:
    """Some tools write UTF-8 without the flag that says so, and zipfile then reads the name as code page 437."""
    if not member.flag_bits & _ZIP_NAME_IS_UTF_8:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _in_tar(file: "_Seekable", bundle: Reader) -> Iterator[Member]:
    archive = tarfile.TarFile(fileobj=file)
    while each := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]
        if not (each.isdir() or each.isreg()) or each.issparse():
            raise BadUpload(UploadProblem.BAD_BUNDLE, f"{each.name} is a link or a special file")
        if each.isreg() and not is_clutter(each.name):
            in_place = partial(bundle.chunks, each.offset_data, each.offset_data + each.size)
            is_large = each.size > CHUNK_SIZE
            yield Member(each.name, each.size, partial(archive.extractfile, each), in_place if is_large else None)
    file.seek(archive.offset)
    if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes any broken header for the end
        raise tarfile.ReadError("its end is missing")


class _Seekable(io.RawIOBase):
    """A stored object as a file. Small reads come from one buffer, since on S3 each is a request."""

    _BUFFER_SIZE = CHUNK_SIZE // 16

    def __init__(self, reader: Reader) -> None:
        self.most_in_index: int | None = None
        """While a zip file's index is read, how many entries it may have."""
        self._reader = reader
        self._at = self._buffer_at = 0
        self._buffer = b""

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._reader.entry.size)[whence], 0)
        return self._at

    def read(self, size: int = -1) -> bytes:
        checkpoint()
        left = max(self._reader.entry.size - self._at, 0)
        if (size := left if size < 0 else min(size, left)) > _LARGEST_INDEX:
            raise BadUpload(UploadProblem.BAD_BUNDLE, "its list of members is larger than the limit of 64 MiB")
        if not self._buffer_at <= self._at <= self._buffer_at + len(self._buffer) - size:
            end = self._at + min(max(size, self._BUFFER_SIZE), left)
            self._buffer, self._buffer_at = b"".join(map(bytes, self._reader.chunks(self._at, end))), self._at
        start = self._at - self._buffer_at
        data, self._at = self._buffer[start : start + size], self._at + size
        if self.most_in_index and data.count(_ZIP_INDEX_MAGIC) > self.most_in_index:
            # zipfile would hold them all in memory before we saw the first.
            raise BadUpload(UploadProblem.BAD_BUNDLE, "it holds far more than the limit of files")
        return data
