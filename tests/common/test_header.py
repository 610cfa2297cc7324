import io
import struct

import pytest
from crypt4gh import header as reference
from hypothesis import given, settings
from hypothesis import strategies as st

from sda_common.crypt4gh.header import Header
from sda_common.crypt4gh.keys import Keyring
from sda_common.errors import BadUpload, UploadProblem
from tests.harness import uploads

PRIVATE, PUBLIC = uploads.key_pair()
GOOD = uploads.make_header([uploads.key_packet(bytes(32)), uploads.edit_packet(3, 4)], PUBLIC)

numbers = (st.integers(0, 6) | st.integers(0, 2**32 - 1)).map(lambda number: struct.pack("<I", number))
fields = st.lists(numbers | st.binary(max_size=40), max_size=8).map(b"".join)
spliced = st.builds(
    lambda at, new, cut: GOOD[:at] + new + GOOD[at + cut :], st.integers(0, len(GOOD)), fields, st.integers(0, 8)
)
odd_packets = st.lists(fields | st.just(uploads.key_packet(bytes(32))), min_size=1, max_size=3)


@settings(max_examples=1000)
@given(
    st.binary(max_size=64)
    | fields.map(lambda rest: GOOD[:12] + rest)
    | spliced
    | odd_packets.map(lambda packets: uploads.make_header(packets, PUBLIC))
)
def test_any_bytes_give_a_header_or_a_clean_rejection(data):
    try:
        header = Header.parse(data)
        opened = Keyring([PRIVATE]).open(header)
    except BadUpload as rejection:
        outcome = rejection.problem
    else:
        stream = io.BytesIO(data)
        data_keys, edits = reference.deconstruct(stream, [(0, PRIVATE, None)])
        assert (opened.data_keys, opened.edit_list) == (tuple(key[:32] for key in data_keys), tuple(edits or ()))
        assert header.raw == data[: stream.tell()]
        outcome = None
    assert outcome is None or isinstance(outcome, UploadProblem)


def test_padding_after_a_packets_content_is_ignored():
    padded = [packet + bytes(24) for packet in (uploads.key_packet(b"k" * 32), uploads.edit_packet(3, 4))]
    opened = Keyring([PRIVATE]).open(Header.parse(uploads.make_header(padded, PUBLIC)))
    assert (opened.data_keys, opened.edit_list) == ((b"k" * 32,), (3, 4))


def test_every_cut_of_a_header_is_called_incomplete():
    for length in range(1, len(GOOD)):
        with pytest.raises(BadUpload, match="incomplete"):
            Header.parse(GOOD[:length])


def test_the_limits_are_1024_packets_and_4_mib():
    assert len(Header.parse(reference.serialize([b"x"] * 1024)).packets) == 1024
    assert len(Header.parse(reference.serialize([bytes(4 * 2**20 - 20)])).raw) == 4 * 2**20
    for packets in ([b"x"] * 1025, [bytes(4 * 2**20 - 19)]):
        with pytest.raises(BadUpload, match="4 MiB and 1,024 packets"):
            Header.parse(reference.serialize(packets))


def test_an_open_header_does_not_show_its_keys():
    assert "\\x00" not in repr(Keyring([PRIVATE]).open(Header.parse(GOOD)))
