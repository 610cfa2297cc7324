"""The digests of an upload. Whoever reads it first computes them, so that nobody has to hash it again."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from sda_common.crypt4gh.header import Header
from sda_common.crypt4gh.segments import Segmenter
from sda_common.database.connection import Database
from sda_common.errors import BadUpload, UploadProblem
from sda_common.storage.base import Chunks
from sda_common.storage.digests import drain, passing

_ANNOUNCED = """
    SELECT inbox_path, version, sha256, header_sha256, body_sha256, body_seal FROM inbox_entries
    WHERE inbox_path = ANY($1)
"""


@dataclass(frozen=True)
class UploadDigests:
    """Those of the header and the body are None unless the upload starts with a Crypt4GH header."""

    sha256: str
    header_sha256: str | None = None
    body_sha256: str | None = None
    body_seal: str | None = None
    md5: str | None = None


async def announced_digests(database: Database, inbox_path: str) -> dict[str, UploadDigests]:
    """What the inbox daemon has recorded for a path, by the version of the upload that it hashed."""
    return {version: UploadDigests(*rest) for _, version, *rest in await database.look_up(_ANNOUNCED, inbox_path)}


class UploadHasher:
    def __init__(self, *, with_md5: bool = False) -> None:
        self._sha256 = hashlib.sha256()
        self._md5 = hashlib.md5(usedforsecurity=False) if with_md5 else None
        self._start: bytes | None = b""
        """The bytes so far, until it is known whether they hold a header."""
        self._header_sha256: str | None = None
        self._body_sha256 = hashlib.sha256()
        self._segmenter = Segmenter()

    def update(self, chunk: memoryview) -> None:
        for update in self.updates():
            update(chunk)

    def passing(self, chunks: Chunks) -> Chunks:
        """Pass the chunks on, and hash them in other threads meanwhile."""
        return passing(chunks, self.updates())

    def of(self, chunks: Chunks) -> UploadDigests:
        drain(self.passing(chunks))
        return self.digests()

    def digests(self) -> UploadDigests:
        """Call this after the last chunk."""
        sha256, md5 = self._sha256.hexdigest(), self._md5.hexdigest() if self._md5 else None
        if self._header_sha256 is None:
            return UploadDigests(sha256, md5=md5)
        self._segmenter.end()
        return UploadDigests(sha256, self._header_sha256, self._body_sha256.hexdigest(), self._segmenter.seal, md5)

    def updates(self) -> list[Callable[[memoryview], object]]:
        """Each takes every chunk, and they may run side by side."""
        return [self._sha256.update, self._update_parts, *([self._md5.update] if self._md5 else [])]

    def _update_parts(self, chunk: memoryview) -> None:
        if self._start is not None:
            chunk = self._after_header(self._start + chunk)
        if self._header_sha256:
            self._body_sha256.update(chunk)
            self._segmenter.cut(chunk)

    def _after_header(self, start: bytes) -> memoryview:
        try:
            header = Header.parse(start)
        except BadUpload as why:
            self._start = start if why.problem in (UploadProblem.EMPTY, UploadProblem.HEADER_INCOMPLETE) else None
            return memoryview(b"")
        self._start, self._header_sha256 = None, hashlib.sha256(header.raw).hexdigest()
        return memoryview(start)[len(header.raw) :]
