"""Reading the header at the start of an upload."""

from sda_common.crypt4gh.header import MAX_HEADER_SIZE, Header
from sda_common.errors import BadUpload, UploadProblem
from sda_common.storage.base import Reader

_USUAL_SIZE = 4096


def read_header(upload: Reader) -> Header:
    try:
        return Header.parse(_start_of(upload, _USUAL_SIZE))
    except BadUpload as why:
        if why.problem is not UploadProblem.HEADER_INCOMPLETE:
            raise
    return Header.parse(_start_of(upload, MAX_HEADER_SIZE))


def _start_of(upload: Reader, size: int) -> bytes:
    return b"".join(map(bytes, upload.chunks(0, min(size, upload.entry.size))))
