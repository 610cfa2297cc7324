import hashlib
import itertools
import random

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sda_common.crypt4gh.header import Header
from sda_common.crypt4gh.keys import Keyring
from tests.harness import uploads
from tests.harness.uploads import PLAIN, SEALED
from verify.checksums import checksum
from verify.decryptor import BadSegment

PRIVATE, PUBLIC = uploads.key_pair()
KEYS = [bytes([n]) * 32 for n in range(3)]

near_a_boundary = st.builds(lambda n, by: max(n * PLAIN + by, 0), st.integers(0, 8), st.integers(-2, 2))
sizes = near_a_boundary | st.integers(0, 8 * PLAIN)
read_lengths = st.lists(st.integers(1, 3 * SEALED) | st.sampled_from([SEALED, 28]), min_size=1, max_size=5).map(
    lambda lengths: [*lengths, 5000]
)


def ours(header, body, lengths=(2**21,)):
    def chunks():
        rest = memoryview(body)
        for length in itertools.cycle(lengths):
            if not rest:
                return
            yield rest[:length]
            rest = rest[length:]

    return checksum(chunks(), Keyring([PRIVATE]).open(Header.parse(header)), len)


def header_for(keys, *packets):
    return uploads.make_header([*map(uploads.key_packet, keys), *packets], PUBLIC)


@given(
    sizes, read_lengths, st.lists(sizes.map(lambda size: size // 3 + 1), max_size=6), st.booleans(), st.integers(1, 3)
)
@example(500 * PLAIN, [2**21], [], False, 1)
def test_checksums_are_those_of_what_the_crypt4gh_package_decrypts(size, lengths, edits, keep_first, key_count):
    edits = [0, *edits] if keep_first and edits else edits
    header = header_for(KEYS[:key_count], *([uploads.edit_packet(*edits)] if edits else []))
    body = uploads.make_body(random.Random(size).randbytes(size), *KEYS[:key_count])

    found, expected = ours(header, body, lengths), uploads.decrypt(header + body, PRIVATE)

    assert found.size == len(expected)
    assert (found.sha256, found.md5) == (hashlib.sha256(expected).hexdigest(), hashlib.md5(expected).hexdigest())


@pytest.mark.parametrize(
    ("edits", "kept"), [((), b"abcdef"), ((1, 0, 1, 2), b"cd"), ((0, 0), b""), ((2**64 - 1,), b"")]
)
def test_edit_lists_that_the_crypt4gh_package_cannot_apply(edits, kept):
    found = ours(header_for(KEYS[:1], uploads.edit_packet(*edits)), uploads.make_body(b"abcdef", KEYS[0]))
    assert found.sha256 == hashlib.sha256(kept).hexdigest()


@given(st.integers(0, 2 * SEALED + 127), read_lengths)
def test_a_flipped_bit_anywhere_is_found_in_its_segment(at, lengths):
    body = uploads.flip(uploads.make_body(bytes(2 * PLAIN + 100), KEYS[0]), at)
    with pytest.raises(BadSegment, match=f"^segment {at // SEALED + 1}$"):
        ours(header_for(KEYS[:1]), body, lengths)


def test_the_seal_depends_on_the_order_and_number_of_segments_but_not_on_read_lengths():
    header, (a, b) = header_for(KEYS[:1]), (uploads.make_segment(bytes(PLAIN), KEYS[0]) for _ in range(2))
    assert len({ours(header, body).seal for body in (a + b, b + a, a, a + b + b)}) == 4
    assert ours(header, a + b).seal == ours(header, a + b, [1001]).seal
