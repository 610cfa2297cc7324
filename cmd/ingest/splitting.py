"""Taking an upload apart, and hashing it, in one pass."""

import hashlib
from collections.abc import Generator
from contextlib import ExitStack
from itertools import chain

from sda_common.concurrency import Lane
from sda_common.crypt4gh.header import Header
from sda_common.crypt4gh.segments import Segmenter
from sda_common.errors import Rejection, UploadProblem
from sda_common.messaging.messages import Checksums
from sda_common.storage.base import Chunks


class Split:
    """An upload whose header has been read. Its digests are known once its body has been read too."""

    def __init__(self, upload: Chunks, size: int, *, with_md5: bool) -> None:
        self.header, self._rest = read_header(upload)
        self.size = size
        self.body_size = size - len(self.header.raw)
        kinds = ("sha256", "md5") if with_md5 else ("sha256",)
        self._of_upload = {kind: hashlib.new(kind, self.header.raw, usedforsecurity=False) for kind in kinds}
        self._of_body = hashlib.sha256()
        self._segmenter = Segmenter()

    def body(self) -> Generator[memoryview, None, None]:
        """Each hash has a thread of its own, beside the one that reads and writes."""
        with ExitStack() as threads:
            lanes = [threads.enter_context(Lane(each.update)) for each in (self._of_body, *self._of_upload.values())]
            for chunk in self._rest:
                for lane in lanes:
                    lane.put(chunk)
                self._segmenter.cut(chunk)
                yield chunk
        self._segmenter.end()

    @property
    def checksums(self) -> Checksums:
        return Checksums(**{kind: each.hexdigest() for kind, each in self._of_upload.items()})

    @property
    def body_sha256(self) -> str:
        return self._of_body.hexdigest()

    @property
    def body_seal(self) -> str:
        return self._segmenter.seal


def read_header(upload: Chunks) -> tuple[Header, Chunks]:
    start = b""
    for chunk in upload:
        start += chunk
        try:
            header = Header.parse(start)
        except Rejection as rejection:
            if rejection.problem is not UploadProblem.HEADER_INCOMPLETE:
                raise
        else:
            return header, chain([memoryview(start)[len(header.raw) :]], upload)
    raise Rejection(UploadProblem.HEADER_INCOMPLETE if start else UploadProblem.EMPTY)
