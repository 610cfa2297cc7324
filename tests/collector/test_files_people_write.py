"""The sources file, and manifests in CSV."""

import pytest

from collector.manifests import Pages
from collector.partners import connect
from sda_common.errors import SdaError
from sda_common.sources import Source, SourcesSettings, matches
from tests.harness.manual import blocks

SHA256, MD5 = "ab" * 32, "cd" * 16


def offers(folder, text):
    (folder / "list.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    manifest = {"at": "list.csv", "path": "File name", "checksum": "checksum"}
    source = Source(user="a", url=folder.as_uri(), manifest=manifest)
    pages = Pages(connect(source), source.manifest)
    return [(each.path, each.location, each.fingerprint, each.flaw) for each in pages.offers_in(pages.fetch_next())]


@pytest.mark.parametrize(
    "text",
    [
        f'File name,checksum\n"a, b.c4gh",{SHA256}\nrun/ø.c4gh,{MD5}\n',
        f'\ufeffFile name,checksum\r\n"a, b.c4gh",{SHA256}\r\nrun/ø.c4gh,{MD5}',
        f"File name;checksum\na, b.c4gh;{SHA256}\nrun/ø.c4gh;{MD5}\n",
        f"note\tChecksum\tFILE_NAME\nx\t{SHA256.upper()}\ta, b.c4gh\n\tmd5:{MD5}\t./run/ø.c4gh\n",
        f' file name , CHECKSUM \r,\r"a, b.c4gh", {SHA256} \r\r,\rrun/ø.c4gh,{MD5}\r,\r',
        f"\ufeffsep=;\r\nDelivery, May;;\r\n;;\r\n;File Name;Checksum\r\n;a, b.c4gh;{SHA256}\r\n;run/ø.c4gh;{MD5}\r\n",
        f'File name\tchecksum\r\n"a, b.c4gh"\t{SHA256}\r\nrun\\ø.c4gh\t{MD5}\r\n'.encode("utf-16"),
    ],
)
def test_a_table_gives_the_same_files_however_it_was_saved(tmp_path, text):
    assert offers(tmp_path, text) == [("a, b.c4gh", "a, b.c4gh", SHA256, None), ("run/ø.c4gh", "run/ø.c4gh", MD5, None)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("File name,md5\na,1\n", "has the headings File name, checksum"),
        ("ø".encode("latin-1"), "not UTF-8"),
        ("File name,checksum\n" + "a,\n" * 200_001, "limit of 200,000 files"),
        ("File name,checksum\n" + "," * 2**16, "limit of 65,536 characters"),
    ],
    ids=range(4),
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, text, complaint):
    with pytest.raises(SdaError, match=complaint):
        offers(tmp_path, text)


def test_a_size_is_read_as_spreadsheets_write_it_or_is_refused(tmp_path):
    sizes = ["1234567", "1,234,567", "1.234.567", "1\u202f234\u202f567", "1234567.0", "", "1.23E+06"]
    (tmp_path / "list").write_text("name;size\n" + "".join(f"a;{size}\n" for size in sizes))
    source = Source(user="a", url=tmp_path.as_uri(), manifest={"at": "list", "path": "name", "size": "size"})
    pages = Pages(connect(source), source.manifest)
    found = [(offer.size, bool(offer.flaw)) for offer in pages.offers_in(pages.fetch_next())]
    assert found == [(1234567, False)] * 5 + [(None, False), (None, True)]


def read(folder, text):
    (folder / "sources.yaml").write_text(text)
    return SourcesSettings(file=folder / "sources.yaml").read()


def test_the_guides_examples_are_valid_as_windows_saves_them(tmp_path):
    examples = [*blocks("operator/partners.md", "yaml"), *blocks("reference/sources.md", "yaml")]
    found = [each for text in examples for each in read(tmp_path, "\ufeff" + text.replace("\n", "\r\n")).values()]
    assert len(found) == 4
    assert [each for each in found if isinstance(each, str)] == []


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ("url: file:///a, evry: 5m", "sources.x: evry: Extra inputs"),
        ("url: file:///a, every: 5", "every: must be a number and a unit"),
        ("url: 'ftp://host/a'", "url must start with"),
        ("url: 'sftp://me@host/a', password: {env: A}", "needs host_key or known_hosts"),
        ("url: 'sftp://me@host/a', password: hunter2", "password: must be {env: NAME} or {file: PATH}"),
        ("url: 'https://me:hunter2@host/a'", "url: must not hold a password"),
        ("url: 'http://host/a'", "must be https://"),
        ("url: 'https://host/a'", "needs a manifest"),
        ("url: 'https://host/a', manifest: {files: '$.[', path: a}", "files is not a JSONPath"),
        ("url: 'https://host/a', manifest: {path: a, checksum: b, signed_by: abc}", "must be an Ed25519 public key"),
        (
            "url: 'https://host/a', manifest: {path: a, checksum: b, signed_by: ssh-ed2551 AAAA}",
            "an Ed25519 public key",
        ),
        ("url: 's3://bucket'", "needs access_key"),
        ("url: file:///a, token: {env: A}", "token does not go with file://"),
    ],
)
def test_a_mistake_in_one_source_is_named_and_leaves_the_others(tmp_path, fields, complaint):
    found = read(tmp_path, f"sources:\n  x: {{user: a, {fields}}}\n  good: {{user: a, url: 'file:///b'}}\n")
    assert (complaint in found["x"], "hunter2" in found["x"], found["good"].url) == (True, False, "file:///b"), found[
        "x"
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("sources:\n  a:\n    filter: **/*\n", "line 3"),
        ("sources:\n  a: 1\n  a: 2\n", "line 3: a is given twice"),
        ("", "sources"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(tmp_path, text, complaint):
    with pytest.raises(SdaError, match=complaint):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("**", "a.c b/a.c b/d/e.c b/x"),
        ("**/*.c", "a.c b/a.c b/d/e.c"),
        ("*.c", "a.c"),
        ("b/*", "b/a.c b/x"),
        ("x/**", ""),
    ],
)
def test_filters(pattern, matched):
    assert [path for path in ("a.c", "b/a.c", "b/d/e.c", "b/x") if matches(pattern, path)] == matched.split()


def test_a_folder_that_cannot_be_listed_matters_only_if_the_filter_reaches_into_it():
    reaching = [
        pattern for pattern in ("*.c", "**/*.c", "b/*", "b/d/*", "x/**") if matches(pattern, "b/d", or_below=True)
    ]
    assert reaching == ["**/*.c", "b/d/*"]
