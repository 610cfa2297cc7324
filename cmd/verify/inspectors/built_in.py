import posixpath
from collections.abc import Iterator

from sda_common.findings import Finding
from verify.inspectors.content import Ends

_CLAIMS = {
    ".bam": "BAM",
    ".cram": "CRAM",
    ".bcf": "BCF",
    ".vcf": "VCF",
    ".sam": "SAM",
    ".fastq": "FASTQ",
    ".fq": "FASTQ",
}
_TEXT_FORMATS = ("VCF", "SAM", "FASTQ")

_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_CRAM_ENDS = {
    2: bytes.fromhex("0b000000ffffffff0fe0454f460000000001000001000606010001000100"),
    3: bytes.fromhex("0f000000ffffffff0fe0454f4600000000010005bdd94f0001000606010001000100ee63014b"),
}


class Format(Ends):
    """Names the format, and warns if the file's name says otherwise."""

    def findings(self) -> Iterator[Finding]:
        found, compression = self.format, self.compression
        named = ", ".join(filter(None, [found, compression]))
        if named:
            yield Finding("format", named, "info")
        name = self.filepath.lower().removesuffix(".c4gh")
        is_zipped = name.endswith((".gz", ".bgz"))
        claimed = _CLAIMS.get(posixpath.splitext(name.rpartition(".")[0] if is_zipped else name)[1])
        if (
            (claimed and claimed != found)
            or (is_zipped and not compression)
            or (claimed in _TEXT_FORMATS and compression and not is_zipped)
        ):
            said = ", ".join(filter(None, [claimed, "gzip" * is_zipped]))
            yield Finding("name_mismatch", f"The name says {said}, but the content is {named or 'something else'}.")


class EndMarker(Ends):
    def findings(self) -> Iterator[Finding]:
        kind = None
        if self.compression == "BGZF" and not self.tail.endswith(_BGZF_END):
            kind = "BGZF"
        elif self.head.startswith(b"CRAM") and not self._has_cram_end():
            kind = "CRAM"
        if kind:
            text = f"The {kind} end marker is missing, so it was cut short before it was encrypted. Copy it again."
            yield Finding("end_marker_missing", text, "error")

    def _has_cram_end(self) -> bool:
        version = tuple(self.head[4:6])
        if not (2, 1) <= version < (4, 0):  # earlier versions have no marker, and later ones are not settled
            return True
        marker = _CRAM_ENDS[version[0]]
        # Early Java writers set spare bits in the marker's ninth byte.
        return self.tail.endswith((marker, marker[:8] + b"\xff" + marker[9:]))


class DoubleEncryption(Ends):
    def findings(self) -> Iterator[Finding]:
        if self.format == "Crypt4GH":
            text = "It was encrypted twice. Encrypt the original file once, and upload that."
            yield Finding("encrypted_twice", text, "error")
