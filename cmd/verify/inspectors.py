import posixpath
from collections.abc import Iterator

from sda_common.findings import Finding
from sda_common.formats.content import Head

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


class Format(Head):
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


class DoubleEncryption(Head):
    def findings(self) -> Iterator[Finding]:
        if self.format == "Crypt4GH":
            text = "It was encrypted twice. Encrypt the original file once, and upload that."
            yield Finding("encrypted_twice", text, "error")
