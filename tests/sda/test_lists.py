import hashlib
import json
import subprocess

import pytest

from sda.uploader.lists import submission_in
from sda_common.errors import SdaError
from sda_common.submissions import Submission
from tests.harness import sftp

CONTENTS = {"a b.c4gh": b"a", "run/ø (2).c4gh": b"b"}
SHA256 = {name: hashlib.sha256(content).hexdigest() for name, content in CONTENTS.items()}
MD5 = {name: hashlib.md5(content).hexdigest() for name, content in CONTENTS.items()}
SUM = "ab" * 32


def listed(data):
    return [(file.filepath, file.sha256, file.md5) for file in Submission(**submission_in(data)).files]


@pytest.mark.parametrize(
    "command",
    [
        *(f"{tool} {option}" for tool in ("sha256sum", "md5sum") for option in ("", "--binary", "--tag", "--zero")),
        *(f"openssl dgst -{kind} {option}" for kind in ("sha256", "md5") for option in ("", "-r")),
    ],
)
async def test_the_output_of_a_checksum_tool_is_read(tmp_path, command):
    (tmp_path / "run").mkdir()
    for name, content in CONTENTS.items():
        (tmp_path / name).write_bytes(content)
    environment = {"PATH": f"{await sftp.openssh()}:/usr/bin:/bin"}
    output = subprocess.check_output([*command.split(), *CONTENTS], cwd=tmp_path, env=environment)
    is_md5 = "md5" in command
    assert listed(output) == [(name, None, MD5[name]) if is_md5 else (name, SHA256[name], None) for name in CONTENTS]


def test_a_name_that_sha256sum_escapes_is_kept(tmp_path):
    (tmp_path / (name := "a\\n\nb")).write_bytes(b"a")
    assert listed(subprocess.check_output(["sha256sum", name], cwd=tmp_path)) == [(name, SHA256["a b.c4gh"], None)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("start", "line"),
    [
        ("", "{sum} {path}"),
        ("# made by a tool\n\n", "{SUM}\t{path}"),
        ("", "{sum} *{windows}"),
        ("", "SHA256 ({path}) = {sum}"),
        ("", '"{sum}  {path}";;\n;;'),
        ("", "SHA256 hash of {windows}:\n{sum}\nCertUtil: -hashfile command completed successfully."),
        ("\nAlgorithm  Hash    Path\n---------  ----    ----\n", "SHA256     {SUM}    C:\\Users\\me\\{windows}  "),
        ("", "\nAlgorithm : SHA256\nHash      : {SUM}\nPath      : D:\\{windows}"),
        ('#TYPE FileHash\n"Algorithm","Hash","Path"\n', '"SHA256","{SUM}","C:\\data\\{windows}"'),
        ("", "Algorithm : SHA256\nHash      : {SUM}\nPath      : D:\\a long\n            name\\{windows}"),
        ("filepath,sha256,algorithm,hash\n", "{path},{sum},bwa," + SUM),
        ("sep=;\nRun 7;;\n;;\n SHA-256 ;File Path;Note\n", '{SUM};"{path}";x,y\n;;'),
        ("File name\tChecksum\n", "{windows}\t{sum}"),
    ],
)
def test_a_list_means_the_same_however_it_was_saved(start, line, encoding):
    lines = [
        line.format(sum=value, SUM=value.upper(), path=name, windows=name.replace("/", "\\"))
        for name, value in SHA256.items()
    ]
    saved = (start + "\n".join(lines)).replace("\n", "\r\n").encode(encoding)
    assert listed(saved) == [(name, value, None) for name, value in SHA256.items()]


def test_a_long_list_with_nul_between_its_entries_is_read():
    assert len(listed("".join(f"{SUM}  {number}\0" for number in range(2000)).encode())) == 2000


def test_a_table_with_no_rows_lists_no_file():
    assert submission_in(b"filepath,sha256\n") == {"files": []}


def test_paths_stay_paths():
    paths = ["c.c4gh", f"{SUM}.c4gh", f"{SUM}/a", "2024 run 7.c4gh", "#1.c4gh", "file", "sha (1).c4gh", "20240101 1 a"]
    for text in ("\n".join(paths), json.dumps(paths)):
        assert listed(text.encode()) == [(path, None, None) for path in paths]


@pytest.mark.parametrize(
    "line",
    [
        SUM,
        f"{SUM[1:]}  a",
        f"{SUM[:40]}  a",
        f"{SUM * 2}  a",
        f"a {SUM}",
        f"a,{SUM}",
        f"SHA3-256 (a) = {SUM}",
        "SHA256 (a) = q6urq6urq6urq6urq6urq6urq6urq6urq6urq6urq6s=",
        "1220704766 1234 a",
        "q6urq6urq6urq6urq6urq6urq6urq6urq6urq6urq6s=  a",
        "ef46db3751d8e999  a",
        "a.c4gh 1A2B3C4D",
        f"SHA256   {SUM}   C:\\Users\\me\\a-long-na...",
    ],
)
def test_a_line_that_looks_like_a_checksum_and_cannot_be_read_is_refused(line):
    with pytest.raises(SdaError, match="line 2: "):
        submission_in(f"{SUM}  first\n{line}\n".encode())
