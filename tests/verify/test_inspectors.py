import gzip
import os
import random
import re
import struct
import zlib
from collections import Counter

import psutil
import pysam
import pytest

from sda_common.errors import SettingError
from sda_common.findings import Finding, findings_in
from tests.harness.commands import ROOT
from tests.harness.journey import Upload
from tests.harness.uploads import encrypt, key_pair
from tests.inbox.test_bundles import submitted
from verify.inspection import Inspectors, InspectSettings

SAMPLE = "patient_0042"
FASTQ = b"@read\nACGT\n+\nIIII\n"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """By pysam, each of several blocks or containers."""
    folder, bases = tmp_path_factory.mktemp("genomes"), random.Random(0).choices
    header = {"SQ": [{"SN": "1", "LN": 10**6}], "RG": [{"ID": "g", "SM": SAMPLE}]}
    versions = {f"{version}.cram": ("wc", [f"version={version}", "no_ref=1"]) for version in ("2.1", "3.0", "3.1")}
    for name, (mode, options) in {"a.bam": ("wb", []), **versions}.items():
        with pysam.AlignmentFile(
            folder / name, mode, header=header, format_options=[o.encode() for o in options]
        ) as file:
            for number in range(2000):
                line = f"r{number}\t4\t*\t0\t0\t*\t*\t0\t0\t{''.join(bases('ACGT', k=100))}\t*"
                file.write(pysam.AlignedSegment.fromstring(line, file.header))
    variants = pysam.VariantHeader()
    variants.contigs.add("1")
    variants.add_sample(SAMPLE)
    for name, mode in {"a.vcf": "w", "a.vcf.gz": "wz", "a.bcf": "wb"}.items():
        with pysam.VariantFile(folder / name, mode, header=variants) as file:
            for number in range(5000):
                file.write(file.new_record("1", number, number + 1, ("A", "C")))
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def inspected(name, content, piece=1000, **settings):
    with Inspectors(InspectSettings(**settings)).begin(f"{name}.c4gh", []) as inspection:
        for at in range(0, len(content), piece):
            inspection.feed(memoryview(content)[at : at + piece])
        return {each.code: each.text if each.level == "info" else each.level for each in inspection.end()}


FORMATS = {"a.bam": "BAM, BGZF", "a.vcf.gz": "VCF, BGZF", "a.bcf": "BCF, BGZF"}
FORMATS |= dict.fromkeys(["2.1.cram", "3.0.cram", "3.1.cram"], "CRAM")


@pytest.mark.parametrize("name", FORMATS)
def test_a_whole_file_passes_and_a_cut_one_does_not(written, name):
    whole = written[name]
    for piece in (131, 2**22):
        assert inspected(name, whole, piece) == {"format": FORMATS[name]}
    for cut in (1, 28, 30, 38, len(whole) // 3):
        assert inspected(name, whole[:-cut]) == {"format": FORMATS[name], "end_marker_missing": "error"}


def bgzf_block(content, level=6):
    packed = zlib.compress(content, level, wbits=-15)
    start = bytes.fromhex("1f8b08040000000000ff060042430200") + struct.pack("<H", len(packed) + 25)
    return start + packed + struct.pack("<II", zlib.crc32(content), len(content))


READS = b"".join(
    b"@r%d\n%s\n+\n%s\n" % (n, bytes(random.Random(n).choices(b"ACGT", k=99)), b"F" * 99) for n in range(250)
)
BLOCK, END_BLOCK = bgzf_block(READS), bgzf_block(b"")


@pytest.mark.parametrize(
    "content",
    [
        BLOCK * 9,
        BLOCK + END_BLOCK + BLOCK,
        BLOCK + END_BLOCK + gzip.compress(READS),
        BLOCK + gzip.compress(READS * 9, 0),
        BLOCK + gzip.compress(b""),
        bgzf_block(READS, 0) * 2 + bgzf_block(b"", 0),
        BLOCK + END_BLOCK + bytes(512),
    ],
    ids=["bcl2fastq", "two of BGZF", "BGZF and gzip", "and long gzip", "and empty gzip", "stored", "padded"],
)
def test_reads_as_sequencers_write_and_people_join_them_pass(content):
    assert inspected("a.fastq.gz", content) == {"format": "FASTQ, BGZF"}


def test_any_cut_inside_the_last_block_is_found():
    for kept in (*range(1, 40), len(BLOCK) // 2, len(BLOCK) - 1):
        assert inspected("a.fastq.gz", BLOCK * 9 + BLOCK[:kept], 2**22)["end_marker_missing"] == "error"


@pytest.mark.parametrize("zeros", [999, 5000, 200_000])
def test_a_cut_that_is_followed_by_zeros_is_found(zeros):
    assert inspected("a.fastq.gz", BLOCK * 2 + BLOCK[:-999] + bytes(zeros), 2**22)["end_marker_missing"] == "error"


def test_an_uncompressed_bam_passes_only_with_its_stored_end_block(written):
    plain = gzip.decompress(written["a.bam"])
    blocks = b"".join(bgzf_block(plain[at : at + 65000], 0) for at in range(0, len(plain), 65000))
    assert inspected("a.bam", blocks + bgzf_block(b"", 0)) == {"format": "BAM, BGZF"}
    for ending in (b"", bytes(99), bytes(2**17)):  # a download that reserves its room leaves zeros
        assert inspected("a.bam", blocks + ending)["end_marker_missing"] == "error"


@pytest.mark.parametrize(
    ("name", "content", "findings"),
    [
        ("old.cram", b"CRAM\2\0" + bytes(99), {"format": "CRAM"}),
        ("a.FQ", FASTQ, {"format": "FASTQ"}),
        ("long.fastq", b"@read\n" + b"ACGT" * 10**5 + b"\n+\n", {"format": "FASTQ"}),
        ("a.fastq.gz", gzip.compress(FASTQ), {"format": "FASTQ, gzip"}),
        ("notes.txt.gz", gzip.compress(b"notes"), {"format": "gzip"}),
        ("notes", b"\x1f\x8b\x08 and nothing of gzip after it", {"format": "gzip"}),
        ("empty", b"", {}),
        ("a.bam", FASTQ, {"format": "FASTQ", "name_mismatch": "warning"}),
        ("a.fq.gz", FASTQ, {"format": "FASTQ", "name_mismatch": "warning"}),
        ("a.fq", gzip.compress(FASTQ), {"format": "FASTQ, gzip", "name_mismatch": "warning"}),
        ("a", encrypt(FASTQ, key_pair()[1]), {"format": "Crypt4GH", "encrypted_twice": "error"}),
    ],
    ids=range(11),
)
def test_other_content(name, content, findings):
    assert inspected(name, content) == findings


def test_a_node_chooses_its_inspectors_and_can_lower_a_finding(written):
    cut = written["a.bam"][:-1]
    assert inspected("a.vcf", written["a.vcf"]) == {"format": "VCF"}
    assert inspected("a.bam", cut, always="end_marker", warn_only="end_marker_missing") == {
        "end_marker_missing": "warning"
    }
    assert inspected("a.bam", cut, always="none") == {}
    with pytest.raises(SettingError, match="formt is not installed"):
        Inspectors(InspectSettings.load(environment={"SDA_INSPECT_ALWAYS": "formt"}))


async def test_a_cut_file_is_rejected_and_a_misnamed_one_is_ready_with_a_warning(posix, user, written):
    cut, misnamed = [
        await Upload(posix, user, name, encrypt(content, posix.public_key), content).put()
        for name, content in {"a.bam.c4gh": written["a.bam"][:-28], "a.cram.c4gh": written["a.bam"]}.items()
    ]
    await cut.send("ingest")
    assert "The BGZF end marker is missing" in (await cut.expect("error"))["reason"]
    assert await cut.leaves_nothing()
    await misnamed.ready()
    shown = (await posix.sda("files", "show", misnamed.key)).out
    assert "The name says CRAM, but the content is BAM, BGZF." in shown
    assert SAMPLE not in shown


BAD_PLUG_INS = """
import ctypes, os, time

class Raising(LineEnds):
    def feed(self, plaintext):
        print(bytes(plaintext[:99]), flush=True)
        raise SystemExit(bytes(plaintext[:99]))

class Crashing(LineEnds):
    def feed(self, plaintext):
        ctypes.string_at(0)

class Hanging(LineEnds):
    def feed(self, plaintext):
        time.sleep(10**6)

class Endless(LineEnds):
    def findings(self):
        while True:
            pass

class Prying(LineEnds):
    def findings(self):
        yield Finding("settings", str([name for name in os.environ if name.startswith("SDA_")]), "info")
"""


@pytest.mark.slow
async def test_a_plug_in_runs_for_the_submission_that_asks_and_a_crash_or_hang_fails_nothing(posix, user, tmp_path):
    guide = (ROOT / "docs/developer/inspectors.md").read_text()
    (tmp_path / "my_inspectors.py").write_text(re.search("```python\n(.*?)```", guide, re.DOTALL)[1] + BAD_PLUG_INS)
    (installed := tmp_path / "my_inspectors-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: my-inspectors\nVersion: 1\n")
    failing = ["Raising", "Crashing", "Hanging", "Endless", "NoSuchClass"]
    points = "".join(f"{name.lower()} = my_inspectors:{name}\n" for name in ["LineEnds", "Prying", *failing])
    (installed / "entry_points.txt").write_text(f"[fega_sda.inspectors]\n{points}")
    text = f"{SAMPLE}\r\n".encode() * 400_000
    asked, other = [await Upload(posix, user, name, encrypt(text, posix.public_key), text).put() for name in "ab"]
    await submitted(posix, user, filepath="a", inspectors=["lineends", "prying", *map(str.lower, failing), "absent"])

    path = f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"
    async with posix.changed("verify", PYTHONPATH=path, SDA_INSPECT_TIMEOUT_SECONDS="8"):
        found, none = [findings_in((await each.ready())["findings"]) for each in (asked, other)]
        assert psutil.Process(int((posix.node.path / "pids/verify").read_text())).children() == []

    codes = Counter(finding.code for finding in found)
    assert codes == {"windows_line_ends": 1, "settings": 1, "inspector_failed": len(failing), "inspector_unknown": 1}
    assert (Finding("settings", "[]", "info") in found, none) == (True, [])
    assert SAMPLE not in posix.supervisor.log_of("verify").read_text()
