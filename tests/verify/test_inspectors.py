import gzip
import os
import random
import re

import pysam
import pytest

from sda_common.errors import SettingError
from sda_common.findings import findings_in
from tests.harness.commands import ROOT
from tests.harness.journey import Upload
from tests.harness.uploads import encrypt, key_pair
from tests.inbox.test_bundles import submitted
from verify.inspecting import Inspectors, InspectSettings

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
    inspection = Inspectors(InspectSettings(**settings)).begin(f"{name}.c4gh", [])
    for at in range(0, len(content), piece):
        inspection.feed(memoryview(content)[at : at + piece])
    return {finding.code: finding.text if finding.level == "info" else finding.level for finding in inspection.end()}


FORMATS = {"a.bam": "BAM, BGZF", "a.vcf.gz": "VCF, BGZF", "a.bcf": "BCF, BGZF"}
FORMATS |= dict.fromkeys(["2.1.cram", "3.0.cram", "3.1.cram"], "CRAM")


@pytest.mark.parametrize("name", FORMATS)
def test_a_whole_file_passes_and_a_cut_one_does_not(written, name):
    whole = written[name]
    for piece in (13, 2**22):
        assert inspected(name, whole, piece) == {"format": FORMATS[name]}
    for cut in (1, 28, 30, 38, len(whole) // 3):
        assert inspected(name, whole[:-cut]) == {"format": FORMATS[name], "end_marker_missing": "error"}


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


async def test_a_plug_in_runs_for_the_submission_that_asks_and_a_crash_fails_nothing(posix, user, tmp_path):
    guide = (ROOT / "docs/inspectors.md").read_text()
    crashing = "class Crashing(LineEnds):\n    def feed(self, plaintext):\n        raise SystemExit(bytes(plaintext))\n"
    (tmp_path / "my_inspectors.py").write_text(re.search("```python\n(.*?)```", guide, re.DOTALL)[1] + crashing)
    (installed := tmp_path / "my_inspectors-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: my-inspectors\nVersion: 1\n")
    points = "line_ends = my_inspectors:LineEnds\ncrashing = my_inspectors:Crashing\n"
    (installed / "entry_points.txt").write_text(f"[fega_sda.inspectors]\n{points}")
    text = f"{SAMPLE}\r\n".encode()
    asked, other = [await Upload(posix, user, name, encrypt(text, posix.public_key), text).put() for name in "ab"]
    await submitted(posix, user, filepath="a", inspectors=["line_ends", "crashing", "absent"])

    async with posix.changed("verify", PYTHONPATH=f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"):
        found = [{finding.code for finding in findings_in((await each.ready())["findings"])} for each in (asked, other)]

    assert found == [{"windows_line_ends", "inspector_failed", "inspector_unknown"}, set()]
    assert SAMPLE not in posix.supervisor.log_of("verify").read_text()
