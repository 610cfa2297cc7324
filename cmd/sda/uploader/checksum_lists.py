"""The output of checksum tools. A line that is none of it, and does not look like it either, is a path."""

import re
from collections.abc import Iterator

from sda_common import tables

Listed = dict[str, str]
"""A `filepath`, with its `sha256` or `md5` if the list has them."""

_KIND_BY_LENGTH = {64: "sha256", 32: "md5"}
_HEX = r"(?P<hex>[0-9a-f]{32,})"
_KIND = r"(?P<kind>(?:sha|md|blake|sm)[\w-]*)"
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"(?P<escaped>\\)?{_HEX}(?: [*?^]|\s+)(?P<path>.+)",  # sha256sum, md5sum, shasum, md5 -r, openssl -r, rclone
        rf"(?P<escaped>\\)?{_KIND} ?\((?P<path>.+)\) ?= {_HEX}",  # BSD and macOS, sha256sum --tag, openssl dgst
        rf"{_KIND}\s+{_HEX}\s+(?P<path>.+)",  # PowerShell's Get-FileHash
    )
]
# These tools take several lines for a file. Each is first made into one line of the second form.
_LONG_FORMS = [
    re.compile(form, re.IGNORECASE | re.MULTILINE)
    for form in (
        rf"^{_KIND} hash of (?:file )?(?P<path>.+):\n(?P<hex>[0-9a-f ]+)$",  # certutil -hashfile
        rf"^Algorithm +: {_KIND}\nHash +: {_HEX}\nPath +: (?P<path>.+(\n {{12}}\S.*)*)",  # Get-FileHash | Format-List
    )
]
_NO_FILE = re.compile(r"[\s,;-]*|CertUtil: -hashfile .*|Algorithm\s+Hash\s+Path|sep=.")
_COMMENT = re.compile(r"[#;]+(\s.*)?")
_LOOKS_LIKE_A_CHECKSUM = re.compile(
    rf"""
      (^|[\s,;:=|"]) [0-9a-f]{{20,}} ($|[\s,;:|"])   # a word of hex digits
    | ^{_KIND} \ ? \(.*\) \ ? =                      # a tag, with Base64
    | ^([0-9a-f]{{8,}} | [\w+/-]{{22,}}=+) \ [ *]    # xxhsum, or Base64
    | ^\d{{9,10}} \ \d{{3,}} \ \S                    # cksum
    | \.\w+ \ [0-9a-f]{{8}} $                        # SFV
    | ^%%%%\                                        # hashdeep
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ESCAPES = {"\\": "\\", "n": "\n", "r": "\r"}


def files_in(text: str) -> Iterator[Listed]:
    """Raises ValueError, naming the line, rather than take a checksum for a part of a path."""
    for form in _LONG_FORMS:
        text = form.sub(_as_one_line, text)
    lines = [line.strip() for line in re.split(r"[\n\0]", text)]
    has_checksums = any(form.fullmatch(line) for line in lines for form in _FORMS)
    for number, line in enumerate(lines, 1):
        if not (_NO_FILE.fullmatch(line) or (has_checksums and _COMMENT.fullmatch(line))):
            try:
                yield _file_in(_unquoted(line))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None


def by_kind(checksum: str, said_kind: str | None) -> Listed:
    """`said_kind` is what the list calls it, if it does."""
    kind = _KIND_BY_LENGTH.get(len(checksum))
    if not kind or tables.heading(said_kind or kind).replace("sha2256", "sha256") != kind:
        raise ValueError(f"{checksum} is not a SHA-256 or an MD5. Make the list with sha256sum.")
    return {kind: checksum}


def _as_one_line(found: re.Match[str]) -> str:
    path = re.sub(r"\n +", "", found["path"])  # PowerShell wraps a long one
    return f"{found['kind']} ({path}) = {found['hex'].replace(' ', '')}" + "\n" * found[0].count("\n")


def _unquoted(line: str) -> str:
    """As a spreadsheet saves a single column."""
    line = line.rstrip(",;\t ")
    return line[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")+"', line) else line


def _file_in(line: str) -> Listed:
    for form in _FORMS:
        if found := form.fullmatch(line):
            parts = found.groupdict()
            return {"filepath": _path(parts["path"], parts.get("escaped"))} | by_kind(parts["hex"], parts.get("kind"))
    if _LOOKS_LIKE_A_CHECKSUM.search(line):
        raise ValueError("it looks like a checksum, in a form that is not known. Write `CHECKSUM  PATH`.")
    return {"filepath": tables.with_slashes(line)}


def _path(text: str, escaped: str | None) -> str:
    if escaped:  # GNU's tools mark the line if a name has a backslash or a line break
        return re.sub(r"\\([\\nr])", lambda found: _ESCAPES[found[1]], text)
    if text.endswith(("...", "\N{HORIZONTAL ELLIPSIS}")):
        raise ValueError("PowerShell has cut its path short. Add `| Export-Csv sums.csv` to Get-FileHash.")
    return tables.with_slashes(text)
