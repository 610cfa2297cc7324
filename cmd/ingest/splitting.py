"""Taking an upload apart, and hashing it, in one pass."""

import hashlib
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from sda_common.concurrency import Lane
from sda_common.crypt4gh.header import Header
from sda_common.crypt4gh.segments import Segmenter
from sda_common.errors import Rejection, UploadProblem
from sda_common.messaging.messages import Checksums
from sda_common.storage.base import Chunks


async def split(upload: Chunks) -> tuple[Header, Chunks]:
    """The upload's header, and the rest of its stream."""
    start = b""
    async for chunk in upload:
        start += chunk
        try:
            header = Header.parse(start)
        except Rejection as rejection:
            if rejection.problem is not UploadProblem.HEADER_INCOMPLETE:
                raise
        else:
            return header, _chain(memoryview(start)[len(header.raw) :], upload)
    raise Rejection(UploadProblem.HEADER_INCOMPLETE if start else UploadProblem.EMPTY)


async def _chain(first: memoryview, rest: Chunks) -> Chunks:
    yield first
    async for chunk in rest:
        yield chunk


@dataclass(frozen=True)
class Digests:
    upload: Checksums
    body_sha256: str
    body_seal: str


class Hasher:
    """Hashes the whole upload and its body, each on its own thread, while the body is written."""

    def __init__(self, header: Header, *, with_md5: bool) -> None:
        kinds = ("sha256", "md5") if with_md5 else ("sha256",)
        self._upload = {kind: hashlib.new(kind, header.raw, usedforsecurity=False) for kind in kinds}
        self._body = hashlib.sha256()
        self._segmenter = Segmenter()
        self._lanes = ExitStack()
        updates = [self._update_body, *(each.update for each in self._upload.values())]
        self._work = [(self._lanes.enter_context(Lane()), update) for update in updates]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lanes.close()

    async def add(self, chunk: memoryview) -> None:
        for lane, update in self._work:
            await lane.queue(update, chunk)

    async def finish(self) -> None:
        for lane, _ in self._work:
            await lane.finish()
        list(self._segmenter.end())

    @property
    def digests(self) -> Digests:
        upload = Checksums(**{kind: each.hexdigest() for kind, each in self._upload.items()})
        return Digests(upload, self._body.hexdigest(), self._segmenter.seal)

    def _update_body(self, chunk: memoryview) -> None:
        self._body.update(chunk)
        list(self._segmenter.feed(chunk))
