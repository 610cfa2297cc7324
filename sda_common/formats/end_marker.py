"""Telling a file that was cut short before it was encrypted. Only what is certainly cut is rejected."""

from collections.abc import Iterator

from sda_common.findings import Finding
from sda_common.formats.content import BGZF_START, GZIP_START, Head

_BGZF_HEADER_SIZE = 18
_TAIL_SIZE = 2**16 + _BGZF_HEADER_SIZE  # the largest block, and what may be left of the next one's header
_NO_CONTENT = bytes(4)  # a block ends with the size of its content
_LONGEST_EMPTY_BLOCK = 40  # it has 28 bytes when deflated, and 31 when stored

_CRAM_ENDS = {
    2: bytes.fromhex("0b000000ffffffff0fe0454f460000000001000001000606010001000100"),
    3: bytes.fromhex("0f000000ffffffff0fe0454f4600000000010005bdd94f0001000606010001000100ee63014b"),
}


class EndMarker(Head):
    def __init__(self, filepath: str) -> None:
        super().__init__(filepath)
        self.tail = b""

    def feed(self, plaintext: memoryview) -> None:
        super().feed(plaintext)
        self.tail = (self.tail + plaintext[-_TAIL_SIZE:])[-_TAIL_SIZE:]

    def findings(self) -> Iterator[Finding]:
        if self.compression == "BGZF" and self._is_cut_bgzf():
            yield _cut("BGZF")
        elif self.head.startswith(b"CRAM") and not self._has_cram_end():
            yield _cut("CRAM")

    def _is_cut_bgzf(self) -> bool:
        """BAM, BCF and VCF writers end with an empty block. Illumina's bcl2fastq does not, nor does `cat` of gzip."""
        starts = BGZF_START.finditer(self.tail)
        blocks = [(found.start(), found.start() + int.from_bytes(found[1], "little") + 1) for found in starts]
        if not blocks:  # an interrupted copy that had reserved its room leaves zeros
            return self.format in ("BAM", "BCF") or not any(self.tail)

        # A block that is stored may hold what looks like other blocks, so one that ends the file counts first.
        start, end = next((block for block in blocks if block[1] == len(self.tail)), blocks[-1])
        if end > len(self.tail):
            return True
        last, rest = self.tail[start:end], self.tail[end:]
        if rest.startswith(GZIP_START):
            return len(rest) < _BGZF_HEADER_SIZE or self.format in ("BAM", "BCF")
        if last.endswith(_NO_CONTENT):
            return len(last) > _LONGEST_EMPTY_BLOCK or (bool(rest) and GZIP_START.startswith(rest))
        return bool(rest) or self.format in ("BAM", "BCF", "VCF")

    def _has_cram_end(self) -> bool:
        version = tuple(self.head[4:6])
        if not (2, 1) <= version < (4, 0):  # earlier versions have no marker, and later ones are not settled
            return True
        marker = _CRAM_ENDS[version[0]]
        # Early Java writers set spare bits in the marker's ninth byte.
        return self.tail.endswith((marker, marker[:8] + b"\xff" + marker[9:]))


def _cut(kind: str) -> Finding:
    text = f"The {kind} end marker is missing, so it was cut short before it was encrypted. Copy it again."
    return Finding("end_marker_missing", text, "error")
