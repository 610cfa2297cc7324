"""Taking an upload apart, and hashing it, in one pass."""

from collections.abc import Generator
from itertools import chain

from sda_common.crypt4gh.header import Header
from sda_common.crypt4gh.segments import Segmenter
from sda_common.errors import Rejection, UploadProblem
from sda_common.messaging.messages import Checksums
from sda_common.storage.base import Chunks
from sda_common.storage.digests import Digests


class Split:
    """An upload whose header has been read. Its digests are known once its body has been read too."""

    def __init__(self, upload: Chunks, size: int, *, with_md5: bool) -> None:
        self.header, self._rest = read_header(upload)
        self.size = size
        self.body_size = size - len(self.header.raw)
        self._of_upload, self._of_body = Digests(with_md5=with_md5, start=self.header.raw), Digests()
        self._segmenter = Segmenter()

    def body(self) -> Generator[memoryview, None, None]:
        for chunk in self._of_upload.passing(self._of_body.passing(self._rest)):
            self._segmenter.cut(chunk)
            yield chunk
        self._segmenter.end()

    @property
    def checksums(self) -> Checksums:
        return Checksums(**self._of_upload.by_kind)

    @property
    def body_sha256(self) -> str:
        return self._of_body.sha256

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
