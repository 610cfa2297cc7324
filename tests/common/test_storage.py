"""One suite for both kinds of storage, then what is particular to each."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tracemalloc
from concurrent.futures import Future
from contextlib import closing, contextmanager
from uuid import uuid4

import pytest

from sda_common.concurrency import in_thread, result_of, run_aside
from sda_common.errors import Outage
from sda_common.storage import load_storage
from sda_common.storage.base import CHUNK_SIZE, Changed, Listing, Missing, NotAFile, Unguarded
from sda_common.storage.layout import is_temporary
from sda_common.storage.multipart import MAX_PARTS, part_size
from tests.harness.journey import read, stream
from tests.harness.proxy import Proxy
from tests.harness.waiting import eventually

MIB = 2**20
LARGE = os.urandom(50 * MIB + 3)


def marked(storage):
    storage.write_mark("identity", "ours")
    storage.expect("ours")
    return storage


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "root").mkdir()
    return marked(load_storage("archive", {"SDA_ARCHIVE_LOCATION": str(tmp_path / "root")}))


@pytest.fixture
def bucket(s3):
    storage = load_storage("archive", s3.node.env | {"SDA_ARCHIVE_LOCATION": f"s3://test-{uuid4().hex}/in/here"})
    run_aside(storage._bucket.request("create_bucket"))
    yield marked(storage)
    storage.close()


@pytest.fixture(params=["folder", "bucket"])
def storage(request):
    return request.getfixturevalue(request.param)


def put(storage, key, data):
    storage.write(key, len(data), stream(data))


def keys(storage):
    return {entry.key for entry in (storage.scan()).entries}


def stalling(data):
    yield from stream(data)
    result_of(Future())


@pytest.mark.parametrize("size", [0, 1, 2 * MIB, 16 * MIB, 16 * MIB + 1, 32 * MIB, len(LARGE)])
def test_what_is_written_is_read_back(storage, size):
    storage.write("a/b", size, stream(LARGE[: min(size, 777)], LARGE[777:size]))
    assert read(storage, "a/b") == LARGE[:size]
    [listed], stated = (storage.scan()).entries, storage.stat("a/b")
    assert (listed.key, listed.size, listed.version) == ("a/b", size, stated.version)
    assert storage.partials() == []


def test_a_range_is_read(storage):
    put(storage, "a", LARGE[: 9 * MIB])
    with storage.open("a") as reader:
        assert b"".join(map(bytes, reader.chunks(5, 9 * MIB - 5))) == LARGE[5 : 9 * MIB - 5]


def test_keys_are_literal(storage):
    names = {"a[1]", "a1", "*", "z", "z?versionId=1", "p%20q", "p q", "p+q", "ø/é", "x" * 250}
    for name in names:
        put(storage, name, name.encode())
    assert {read(storage, name) for name in names} == {name.encode() for name in names}
    storage.delete("a[1]")
    storage.delete("*")
    storage.delete("never there")
    assert keys(storage) == names - {"a[1]", "*"}


@pytest.mark.parametrize("key", ["nothing", "no/thing", "a", "a/b/c", "n" * 300])
def test_what_is_not_an_object_is_missing(storage, key):
    put(storage, "a/b", b"x")
    with pytest.raises(Missing):
        storage.stat(key)
    with pytest.raises(Missing):
        read(storage, key)


@pytest.mark.parametrize("size", [10, 32 * MIB])
def test_a_write_whose_source_fails_at_its_very_end_leaves_the_old_object(storage, size):
    def failing():
        yield from stream(LARGE[:size])
        raise LookupError

    put(storage, "a", b"old")
    with pytest.raises(LookupError):
        storage.write("a", size, failing())
    assert (read(storage, "a"), storage.partials()) == (b"old", [])


@pytest.mark.parametrize(("promised", "given"), [(10, 9), (10, 11), (20 * MIB, 18 * MIB)])
def test_a_write_of_another_size_than_promised_stores_nothing(storage, promised, given):
    with pytest.raises(Changed):
        storage.write("a", promised, stream(LARGE[:given]))
    assert (keys(storage), storage.partials()) == (set(), [])


async def test_an_unfinished_write_is_unseen_and_a_cancelled_one_leaves_nothing(storage):
    writing = asyncio.create_task(in_thread(storage.write, "a/b", len(LARGE), stalling(LARGE[: 20 * MIB])))
    assert [partial.key for partial in await eventually(storage.partials)] == ["a/b"]
    assert keys(storage) == set()
    writing.cancel()
    await asyncio.wait([writing])
    assert (keys(storage), storage.partials()) == (set(), [])


def test_an_object_that_changes_while_it_is_read_is_noticed(storage, tmp_path):
    put(storage, "a", LARGE)
    with storage.open("a") as reader:
        chunks = reader.chunks()
        next(chunks)
        if (path := tmp_path / "root/a").exists():
            with path.open("r+b") as file:
                file.write(b"new")
        else:
            put(storage, "a", LARGE[::-1])
        with pytest.raises(Changed):
            list(chunks)


def test_links_pipes_and_sockets_are_neither_listed_nor_opened(folder, tmp_path, monkeypatch):
    put(folder, "bob/secret", b"x")
    (alice := tmp_path / "root/alice").mkdir()
    (alice / "link").symlink_to("../bob/secret")
    (alice / "door").symlink_to("../bob")
    (alice / "device").symlink_to("/dev/zero")
    (tmp_path / "root/eve").symlink_to("bob")
    os.mkfifo(alice / "pipe")
    monkeypatch.chdir(alice)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")

    assert keys(folder) == {"bob/secret"}
    for key in ("link", "door/secret", "device", "pipe", "socket", "../bob/secret"):
        with pytest.raises(NotAFile):
            read(folder, f"alice/{key}")
    with pytest.raises(NotAFile):
        read(folder, "eve/secret")


def assert_outage(storage):
    for call in (storage.check, storage.scan):
        with pytest.raises(Outage):
            call()
    for call in (storage.stat, storage.delete, lambda key: put(storage, key, b"x")):
        with pytest.raises(Outage):
            call("a")


def test_an_empty_mount_point_is_an_outage(folder, tmp_path):
    shutil.rmtree(tmp_path / "root/.sda")
    assert_outage(folder)
    assert list((tmp_path / "root").iterdir()) == []


def test_a_storage_with_another_identity_is_an_outage(storage):
    put(storage, "a", b"theirs")
    storage.write_mark("identity", "theirs")
    assert_outage(storage)
    storage.expect("theirs")
    assert (keys(storage), read(storage, "a")) == ({"a"}, b"theirs")


def test_a_listing_can_be_of_a_prefix(storage):
    for key in ("a/b", "a/b.1", "a/c", "ab"):
        put(storage, key, b"x")
    assert {entry.key for entry in storage.scan("a/b").entries} == {"a/b", "a/b.1"}
    assert storage.scan("no/such") == Listing()


def test_a_file_that_lands_in_the_instant_of_a_deletion_survives(folder, tmp_path, monkeypatch):
    put(folder, "u/a", b"old")
    rename = os.rename

    def land_first(*arguments, **options):
        (tmp_path / "new").write_bytes(b"new")
        rename(tmp_path / "new", tmp_path / "root/u/a")
        rename(*arguments, **options)

    monkeypatch.setattr(os, "rename", land_first)
    with pytest.raises(Changed):
        folder.delete("u/a", folder.stat("u/a").version)
    assert (keys(folder), read(folder, "u/a")) == ({"u/a"}, b"new")


def test_a_file_that_a_crash_left_moved_aside_is_put_back(folder, tmp_path):
    put(folder, "u/a", b"precious")
    crash = (
        "import os, sys; from sda_common.storage.guarded_unlink import unlink_if;"
        "unlink_if(os.open(sys.argv[1], os.O_RDONLY), 'a', lambda _: os._exit(0))"
    )
    subprocess.run([sys.executable, "-c", crash, tmp_path / "root/u"], check=True)
    [aside] = keys(folder)
    assert is_temporary(aside)

    folder.recover("u/a")

    assert (os.listdir(tmp_path / "root/u"), read(folder, "u/a")) == (["a"], b"precious")


def test_an_object_that_lands_in_the_instant_of_a_deletion_survives(bucket, monkeypatch):
    request = bucket._bucket.request
    run_aside(request("put_bucket_versioning", VersioningConfiguration={"Status": "Enabled"}))
    for content in (b"older", b"old"):
        put(bucket, "a", content)
    version, waiting = bucket.stat("a").version, [b"new"]

    async def land_first(operation, *arguments, **parameters):
        if operation == "delete_object" and waiting:
            await request("put_object", "a", Body=waiting.pop())
        return await request(operation, *arguments, **parameters)

    monkeypatch.setattr(bucket._bucket, "request", land_first)
    bucket.delete("a", version)

    assert read(bucket, "a") == b"new"
    assert len(run_aside(request("list_object_versions", Prefix="in/here/a"))["Versions"]) == 1
    with pytest.raises(Changed):
        bucket.delete("a", version)


def test_a_deletion_takes_the_versions_from_before_versioning_was_suspended(bucket):
    request = bucket._bucket.request
    for status in ("Enabled", "Suspended"):
        run_aside(request("put_bucket_versioning", VersioningConfiguration={"Status": status}))
        put(bucket, "a", status.encode())

    bucket.delete("a")

    assert "Versions" not in run_aside(request("list_object_versions", Prefix="in/here/a"))


def test_a_store_that_ignores_the_condition_of_a_delete_is_not_trusted_with_one(bucket):
    put(bucket, "a", b"x")
    with pytest.raises(Unguarded, match="versioning"):
        bucket.delete("a", bucket.stat("a").version)
    assert keys(bucket) == {"a"}


def test_a_bucket_that_is_gone_or_closed_is_an_outage(s3):
    for change in ({"SDA_ARCHIVE_LOCATION": "s3://gone"}, {"SDA_ARCHIVE_S3_SECRET_KEY": "revoked"}):
        storage = load_storage("archive", s3.node.env | change)
        assert_outage(storage)
        storage.close()


def test_a_listing_goes_past_its_first_page(bucket, monkeypatch):
    monkeypatch.setattr("sda_common.storage.s3.KEYS_PER_PAGE", 4)
    for number in range(9):
        put(bucket, str(number), b"")
    assert len(keys(bucket)) == 9


@pytest.mark.parametrize("size", [17 * MIB, 160_000 * MIB, 160_000 * MIB + 1, 5 * 2**40])
def test_parts_stay_within_the_limits_of_s3(size):
    assert 5 * MIB <= part_size(size) <= 5 * 2**30
    assert part_size(size) * MAX_PARTS >= size


def test_a_bucket_that_refuses_writes_is_an_outage_until_it_takes_them(bucket, s3):
    def allow(*actions):
        resources = [f"arn:aws:s3:::{bucket._bucket.name}{rest}" for rest in ("", "/*")]
        policy = {"Statement": [{"Effect": "Allow", "Principal": "*", "Action": actions, "Resource": resources}]}
        run_aside(bucket._bucket.request("put_bucket_policy", Policy=json.dumps({"Version": "2012-10-17", **policy})))

    guest = load_storage("archive", s3.node.env | {"SDA_ARCHIVE_LOCATION": f"s3://{bucket._bucket.name}"})
    guest._bucket._filesystem.anon = True  # so that the bucket's policy alone decides
    allow("s3:ListBucket")
    with pytest.raises(Outage, match="Access Denied"):
        put(guest, "a", b"x")
    with pytest.raises(Outage):
        guest.check(writing=True)
    allow("s3:ListBucket", "s3:PutObject", "s3:DeleteObject")
    guest.check(writing=True)
    assert keys(guest) == {"in/here/.sda/identity"}
    guest.close()


class EnoughSeen(Exception):
    pass


def beginning(size, given):
    """The first bytes of a larger object, from a source that uses one buffer again and again."""
    buffer = memoryview(bytearray(CHUNK_SIZE))
    while sum(given) < size:
        given.append(CHUNK_SIZE)
        yield buffer
    raise EnoughSeen


@contextmanager
def within_the_buffer_of(storage):
    tracemalloc.start()
    try:
        yield
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < storage.buffer_mib * MIB


@pytest.mark.slow
def test_memory_stays_small_with_the_parts_of_a_5_tib_object(bucket):
    part = part_size(5 * 2**40)
    assert bucket.buffer_mib * MIB < part / 8
    with within_the_buffer_of(bucket), pytest.raises(EnoughSeen):
        bucket.write("huge", 5 * 2**40, beginning(2 * part + 2 * CHUNK_SIZE, []))
    assert bucket.partials("huge") == []


@pytest.mark.parametrize("part", [16 * MIB, 24 * MIB])  # the least, and the most that can wait in memory whole
async def test_memory_stays_small_while_the_server_takes_nothing(s3, bucket, part):
    async with Proxy(s3.node.home.port("minio-tls")) as proxy:
        place = {"LOCATION": f"s3://{bucket._bucket.name}", "S3_ENDPOINT": f"https://127.0.0.1:{proxy.port}"}
        settings, given = s3.node.env | {f"SDA_ARCHIVE_{name}": value for name, value in place.items()}, []
        with closing(load_storage("archive", settings)) as slow:
            await in_thread(slow.check)
            proxy.hold_after(0)
            with within_the_buffer_of(slow):
                writing = asyncio.create_task(in_thread(slow.write, "a", MAX_PARTS * part, beginning(4 * part, given)))
                await eventually(lambda: proxy.transfers_held >= 2 and sum(given) > 48 * MIB)
                proxy.release()
                with pytest.raises(EnoughSeen):
                    await writing
