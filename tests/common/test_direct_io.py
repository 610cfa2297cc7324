import errno
import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sda_common.storage import bodies, direct_io
from sda_common.storage.posix import PosixStorage
from sda_common.storage.settings import StorageSettings
from tests.harness.journey import read, stream

DATA = random.Random(1).randbytes(direct_io.SMALLEST_FILE + 3 * 2**20 + 5)
near_a_boundary = st.builds(lambda at, off: at * 2**20 + off, st.integers(0, 7), st.sampled_from([0, 1, 4095, 4096]))
offsets = st.integers(0, len(DATA)) | near_a_boundary.filter(lambda offset: offset <= len(DATA))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    storage = PosixStorage(StorageSettings(location=str(tmp_path_factory.mktemp("direct"))))
    storage.write("large", len(DATA), stream(DATA[:124], DATA[124:]))
    storage.write("small", 10_000, stream(DATA[:10_000]))
    return storage


@settings(max_examples=40)
@given(offsets, offsets)
def test_any_range_of_a_large_file_is_read_exactly(folder, one, other):
    begin, end = sorted([one, other])
    with folder.open("large") as reader:
        assert b"".join(map(bytes, reader.chunks(begin, end))) == DATA[begin:end]


@pytest.mark.parametrize("extra", [0, 1, 4096, 2**20])
def test_a_large_file_is_written_exactly_whatever_its_last_block(folder, extra):
    data = DATA[: direct_io.SMALLEST_FILE + extra]
    folder.write("written", len(data), stream(data))
    assert read(folder, "written") == data


@pytest.mark.parametrize("key", ["small", "large"])
def test_a_bad_sector_after_a_short_read_is_damage(folder, monkeypatch, key):
    real = os.preadv

    def with_a_bad_sector(file, buffers, offset):
        if offset:
            raise OSError(errno.EIO, "Input/output error")
        return real(file, [buffers[0][:4096]], offset)

    monkeypatch.setattr(os, "preadv", with_a_bad_sector)
    with pytest.raises(bodies.Damage, match="cannot be read"):
        bodies.examine(bodies.Place(folder, key), bodies.Body(folder.stat(key).size, ""), iter)
