import pytest

from sda.reference_lists import accessions_in, references_in
from sda_common.errors import SdaError

PAIRS = [("ann/run 1/a,b.c4gh", "10.1234/f-1"), ("ann/å.c4gh", "aa-File-2")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "ann/run 1/a,b.c4gh 10.1234/f-1\nann/å.c4gh\taa-File-2",
        '"ann/run 1/a,b.c4gh",10.1234/f-1\r\n,\r\nann/å.c4gh;"aa-File-2";\r\n',
        'Our IDs\n\nAccession ID,File,Note\n10.1234/f-1,"ann/run 1/a,b.c4gh",x\naa-File-2,ann/å.c4gh,\n',
        "user\tpath\tID\nann\t/run 1/a,b.c4gh\t10.1234/f-1\nann\tå.c4gh\taa-File-2\n",
    ],
)
def test_files_with_their_ids_are_read_however_they_were_saved(text, encoding):
    assert accessions_in(text.encode(encoding)) == PAIRS


@pytest.mark.parametrize(
    "text", ["a\r\n\r\n b \r\n", "Title\nACCESSION_ID;size\na;1\nb;2", '[{"id": "a"}, {"id": "b"}, {"id": null}]']
)
def test_files_alone_are_read_from_lines_a_table_or_json(text):
    assert references_in(text.encode("utf-8-sig")) == ["a", "b"]


@pytest.mark.parametrize(
    ("data", "words"), [(b"a b\nlonely\n", "Line 2"), (b"\xe5 b", "not UTF-8"), (b"[1]", "no list of files")]
)
def test_a_list_that_cannot_be_read_is_refused_with_the_cause(data, words):
    with pytest.raises(SdaError, match=words):
        accessions_in(data)
