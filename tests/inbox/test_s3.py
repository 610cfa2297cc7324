"""The S3 inbox with boto3: over HTTP onto a folder, and over HTTPS, where it sends `aws-chunked`, onto a bucket."""

import asyncio
import base64
import gzip
import hashlib
import io
import os
import zlib
from contextlib import contextmanager

import pytest
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from sda_common.actions import tokens
from sda_common.concurrency import in_thread
from tests.harness.account import Account
from tests.harness.bundles import tarred
from tests.harness.journey import read
from tests.harness.uploads import checksums
from tests.harness.waiting import eventually

PART = 5 * 2**20
PLAIN = b"@read\nACGT\n+\nIIII\n" * 300_000


@pytest.fixture
def account(either, user, tmp_path):
    return Account(either, user, tmp_path)


@contextmanager
def refused(code, words=""):
    with pytest.raises(ClientError) as raised:
        yield
    error = raised.value.response["Error"]
    assert (error["Code"], words in error["Message"]) == (code, True), error


def cut(content):
    return dict(enumerate((content[at : at + PART] for at in range(0, len(content), PART)), 1))


async def stored(rig, user):
    """All that the inbox holds of the user's, finished or not."""
    keys = [entry.key for entry in (await in_thread(rig.inbox.scan, f"{user}/")).entries]
    unfinished = [each.key for each in await in_thread(rig.inbox.partials) if each.key.startswith(user)]
    query = "SELECT handle FROM parts WHERE upload_id IN (SELECT id FROM multipart_uploads WHERE username = $1)"
    return keys + unfinished + await rig.database.fetch(query, user)


async def announced(upload):
    await upload.expect(
        "inbox", encrypted_checksums=checksums(upload.content, ["sha256"]), filesize=len(upload.content)
    )
    assert await in_thread(read, upload.rig.inbox, upload.key) == upload.content


async def test_boto3_uploads_whole_and_in_parts_and_the_files_reach_ready(either, account, user):
    s3 = await account.boto()
    uploads = [either.new_upload(user, name, size) for name, size in [("a b/Åse+1%?.c4gh", 9), ("large", 9 * 2**20)]]
    for upload in uploads:
        await s3.upload_fileobj(Fileobj=io.BytesIO(upload.content), Key=upload.filepath)
    for upload in uploads:
        await announced(upload)
        await upload.ready()
    assert await s3.keys() == [upload.filepath for upload in uploads]
    assert (await s3.head_object(Key="large"))["ETag"].endswith('-2"')


async def test_an_object_is_described_replaced_and_removed(either, account, user):
    s3, first, second = await account.boto(), either.new_upload(user), either.new_upload(user, size=2000)
    key = first.filepath
    await s3.put_object(Key=key, Body=first.content, Metadata={"mtime": "1.5"})
    head = await s3.head_object(Key=key)
    assert (head["ETag"], head["Metadata"]) == (f'"{hashlib.md5(first.content).hexdigest()}"', {"mtime": "1.5"})
    await announced(first)
    with refused("AccessDenied", "cannot be downloaded"):
        await s3.get_object(Key=key)

    await second.put()  # by another way, so that what was kept for the first no longer holds
    head = await s3.head_object(Key=key)
    assert (head["ContentLength"], head["Metadata"], "-" in head["ETag"]) == (len(second.content), {}, True)
    await announced(second)

    assert (await s3.delete_objects(Delete={"Objects": [{"Key": key}]}))["Deleted"] == [{"Key": key}]
    await first.expect("inbox", operation="remove")
    with refused("404"):
        await s3.head_object(Key=key)


async def test_a_listing_has_pages_prefixes_and_folders(either, account, user):
    s3, names = await account.boto(), ["a", "b/1", "b/2", "b/c/3", "b2", "é/4"]
    for name in names:
        await s3.put_object(Key=name, Body=either.new_upload(user).content)
    await s3.put_object(Key="empty/", Body=b"")

    def everything(operation, **options):
        pages = s3.client.get_paginator(operation).paginate(
            Bucket=s3.bucket, PaginationConfig={"PageSize": 2}, **options
        )
        found = pages.build_full_result()
        return [each["Key"] for each in found.get("Contents", [])], [
            each["Prefix"] for each in found.get("CommonPrefixes", [])
        ]

    for operation in ("list_objects", "list_objects_v2"):
        assert await asyncio.to_thread(everything, operation) == (names, [])
        assert await asyncio.to_thread(everything, operation, Delimiter="/") == (["a", "b2"], ["b/", "é/"])
        assert await asyncio.to_thread(everything, operation, Prefix="b/", Delimiter="/") == (["b/1", "b/2"], ["b/c/"])
    assert [await s3.keys(Prefix=prefix) for prefix in ("é", "nothing/", "a/")] == [["é/4"], [], []]


async def test_parts_come_in_any_order_twice_and_to_any_replica(either, account, user):
    upload, access = either.new_upload(user, size=2 * PART), await account.s3_access()
    pieces = cut(upload.content)
    async with either.replica("inbox-2"):
        elsewhere = f"{access.url.rpartition(':')[0]}:{either.node.home.port('inbox-2-s3')}"
        one, two = await account.boto(access), await account.boto(access, endpoint_url=elsewhere)
        begun = await one.begin(upload.filepath)
        third = await two.part(begun, 3, pieces[3])
        outdated = await one.part(begun, 2, os.urandom(PART))
        second, first = await two.part(begun, 2, pieces[2]), await one.part(begun, 1, pieces[1])

        assert [part["Size"] for part in (await two.list_parts(**begun))["Parts"]] == list(map(len, pieces.values()))
        assert await one.keys() == []
        with refused("InvalidPart", "Part 2"):
            await two.complete(begun, [first, outdated, third])
        with refused("InvalidPartOrder"):
            await two.complete(begun, [second, third])
        etags = {(await each.complete(begun, [first, second, third]))["ETag"] for each in (two, one)}
        await announced(upload)
    assert etags == {(await one.head_object(Key=upload.filepath))["ETag"]}
    assert await stored(either, user) == [upload.key]
    assert "Uploads" not in await one.list_multipart_uploads()


@pytest.mark.parametrize(
    ("order", "chosen", "is_copied"),
    [
        ([1, 2, 3], [1, 2, 3], False),
        ([2, 3, 1], [1, 2, 3], False),
        ([1, 2, 2, 3], [1, 2, 3], True),
        ([1, 2, 3], [1, 2], True),
    ],
)
async def test_parts_are_joined_without_a_copy_unless_another_attempt_could_write_there(
    posix, user, tmp_path, order, chosen, is_copied
):
    s3, upload = await Account(posix, user, tmp_path).boto(), posix.new_upload(user, size=2 * PART)
    pieces, begun = cut(upload.content), await s3.begin(upload.filepath)
    parts = {number: await s3.part(begun, number, pieces[number]) for number in order}
    with (posix.node.path / "inbox/.sda/parts" / begun["UploadId"] / "whole").open("rb") as whole:
        await s3.complete(begun, [parts[number] for number in chosen])
        joined = posix.node.path / "inbox" / upload.key
        assert os.path.samestat(os.fstat(whole.fileno()), joined.stat()) != is_copied
    assert joined.read_bytes() == b"".join(pieces[number] for number in chosen)


async def test_plaintext_is_refused_before_it_is_stored(either, account, user):
    s3, compressed = await account.boto(), gzip.compress(os.urandom(2 * PART), 1)
    for body in (b"x", PLAIN[:1000], PLAIN, tarred({"a.txt": PLAIN[:1000]})):
        with refused("InvalidRequest", "not a Crypt4GH file"):
            await s3.put_object(Key="plain", Body=body)
    with refused("InvalidRequest", "is empty"):
        await s3.put_object(Key="plain", Body=b"")

    with refused("InvalidRequest", "not a Crypt4GH file"):
        await s3.part(await s3.begin("plain"), 2, PLAIN)
    begun = await s3.begin("compressed")  # of which only the first part shows what it is
    results = await asyncio.gather(*(s3.part(begun, *each) for each in cut(compressed).items()), return_exceptions=True)
    assert "not a Crypt4GH file" in str(results[0])
    with refused("InvalidRequest", "not a Crypt4GH file"):
        await s3.part(begun, 4, os.urandom(100))
    assert await stored(either, user) == []
    await s3.abort_multipart_upload(**begun)


async def test_a_bundle_waits_to_be_submitted(either, account, user):
    s3, member = await account.boto(), either.new_upload(user, "member", 9 * 2**20)
    await s3.upload_fileobj(Fileobj=io.BytesIO(tarred({"member": member.content})), Key="bundle.tar")
    await account.log_in()
    await account.sda("submit", "bundle.tar")
    await announced(member)
    assert not either.central.received(user, "bundle.tar", "files.inbox")


@pytest.mark.parametrize("size", [100, 6 * 2**20])
async def test_a_body_that_differs_from_its_checksum_is_not_kept(either, account, user, size):
    s3, content = await account.boto(), either.new_upload(user, size=size).content
    crc, md5 = (base64.b64encode(value).decode() for value in (zlib.crc32(b"other").to_bytes(4), bytes(16)))
    begun = await s3.begin("a")
    for promise in ({"ChecksumCRC32": crc}, {"ContentMD5": md5}):
        with refused("BadDigest", "Send it again"):
            await s3.put_object(Key="a", Body=content, **promise)
        with refused("BadDigest"):
            await s3.upload_part(**begun, PartNumber=1, Body=content, **promise)
    assert "Parts" not in await s3.list_parts(**begun)
    await s3.abort_multipart_upload(**begun)
    assert await stored(either, user) == []


async def test_a_file_in_parts_has_to_have_the_crc_that_its_client_gives_for_the_whole(either, account, user):
    s3, upload = await account.boto(), either.new_upload(user, size=2 * PART + 100)
    right, wrong = (base64.b64encode(zlib.crc32(each).to_bytes(4)).decode() for each in (upload.content, b"other"))
    in_parts = TransferConfig(multipart_threshold=PART, multipart_chunksize=PART)

    def send(crc):
        given = {"Key": upload.filepath, "ExtraArgs": {"ChecksumCRC32": crc}, "Config": in_parts}
        return s3.upload_fileobj(Fileobj=io.BytesIO(upload.content), **given)

    with refused("BadDigest", "The file does not have its crc32"):
        await send(wrong)
    assert await stored(either, user) == []

    await send(right)
    await announced(upload)


async def test_no_user_can_list_read_overwrite_or_complete_anothers_upload(either, account, user, tmp_path):
    """The other user's name gives the same bucket name as the owner's."""
    owner, upload = await account.boto(), either.new_upload(user)
    twin = await Account(either, user.replace("@", "_"), tmp_path / "twin").boto()
    stranger = await Account(either, f"x{user}", tmp_path / "stranger").boto()
    await owner.put_object(Key=upload.filepath, Body=upload.content)
    begun = await owner.begin("begun")
    parts = [await owner.part(begun, 1, upload.content)]

    for name, options in {
        "list_objects_v2": {},
        "list_multipart_uploads": {},
        "get_object": {"Key": upload.filepath},
        "put_object": {"Key": upload.filepath, "Body": b"crypt4gh"},
        "delete_object": {"Key": upload.filepath},
    }.items():
        with refused("AccessDenied", f"your own bucket, which is {stranger.bucket}"):
            await getattr(stranger, name)(Bucket=owner.bucket, **options)
    for other in (twin, stranger):
        assert [await other.keys(Prefix=prefix) for prefix in ("", f"../{user}/", "../", "/")] == [[]] * 4
        assert "Uploads" not in await other.list_multipart_uploads()
        for attempt in (other.list_parts(**begun), other.part(begun, 1, b"crypt4gh"), other.complete(begun, parts)):
            with refused("NoSuchUpload"):
                await attempt
        with refused("NoSuchUpload"):
            await other.abort_multipart_upload(**begun)
        with refused("InvalidRequest"):
            await other.put_object(Key=f"../{user}/{upload.filepath}", Body=b"crypt4gh")
        with refused("NotImplemented"):
            await other.copy_object(Key="mine", CopySource=f"{owner.bucket}/{upload.filepath}")
        await other.delete_objects(Delete={"Objects": [{"Key": upload.filepath}, {"Key": f"../{upload.key}"}]})
    await announced(upload)
    await owner.complete(begun, parts)


async def test_credentials_are_checked_in_full_and_end(posix, user, tmp_path):
    account = Account(posix, user, tmp_path)
    access, other = await account.s3_access(), await account.s3_access()
    for changes, code in [
        ({"aws_secret_access_key": other.secret_key}, "SignatureDoesNotMatch"),
        ({"aws_secret_access_key": access.bucket}, "SignatureDoesNotMatch"),
        ({"aws_session_token": None}, "InvalidAccessKeyId"),
        ({"aws_session_token": access.session_token[:-2]}, "InvalidToken"),
        ({"aws_access_key_id": "somebody"}, "InvalidAccessKeyId"),
    ]:
        with refused(code):
            await (await account.boto(access, **changes)).keys()

    revoked, expired = await account.s3_access(), await account.s3_access()
    await tokens.revoke(posix.database, (await tokens.of_user(posix.database, user))[-2].name, "test")
    expire = "UPDATE s3_credentials SET expires_at = now() WHERE sha256 = $1"
    await posix.database.execute(expire, tokens.digest(expired.session_token))
    for ended in (revoked, expired):
        with refused("ExpiredToken", "sda s3-config"):
            await (await account.boto(ended)).keys()
    assert await (await account.boto(access)).keys() == []


async def test_a_path_that_is_too_long_only_with_the_users_folder_is_refused_by_a_bucket(s3, user, tmp_path):
    client, key = await Account(s3, user, tmp_path).boto(), "/".join(["x" * 203] * 5)
    with refused("KeyTooLongError"):
        await client.put_object(Key=key, Body=s3.new_upload(user).content)
    with refused("KeyTooLongError"):
        await client.begin(key)


async def test_a_name_that_the_inbox_cannot_hold_is_refused(posix, user, tmp_path):
    s3, content = await Account(posix, user, tmp_path).boto(), posix.new_upload(user).content
    await s3.put_object(Key="folder/file", Body=content)
    for key in ("folder", "folder/file/more", "a//b", "./a", ".sda-unfinished/a"):
        with refused("InvalidRequest"):
            await s3.put_object(Key=key, Body=content)
    with refused("KeyTooLongError"):
        await s3.put_object(Key="x" * 256, Body=content)
    begun = await s3.begin("folder")
    with refused("InvalidRequest", "same name"):
        await s3.complete(begun, [await s3.part(begun, 1, content)])
    await s3.abort_multipart_upload(**begun)
    with refused("NotImplemented", "If-None-Match"):
        await s3.put_object(Key="folder/file", Body=content, IfNoneMatch="*")


async def test_a_listing_follows_no_link(posix, user, tmp_path):
    s3 = await Account(posix, user, tmp_path).boto()
    await posix.upload(user), await posix.upload(f"x{user}")
    (link := posix.node.path / "inbox" / user / "link").symlink_to(f"../x{user}")
    assert [await s3.keys(Prefix=prefix) for prefix in ("", "link/")] == [["sample.c4gh"], []]
    link.unlink()


async def test_a_join_that_comes_late_leaves_a_newer_upload_alone(posix, user, tmp_path):
    s3, old, new = await Account(posix, user, tmp_path).boto(), posix.new_upload(user), posix.new_upload(user)
    begun = await s3.begin(old.filepath)
    parts = [await s3.part(begun, 1, old.content)]
    hold_back = """
        CREATE FUNCTION later() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.due_at = NULL; RETURN NEW; END';
        CREATE TRIGGER later BEFORE INSERT ON tasks FOR EACH ROW WHEN (NEW.kind = 'join') EXECUTE FUNCTION later()
    """
    await posix.database.execute(hold_back)
    try:
        completing = asyncio.ensure_future(s3.complete(begun, parts))
        await eventually(lambda: old.tasks("join"))
        await s3.put_object(Key=new.filepath, Body=new.content)
    finally:
        await posix.database.execute("DROP FUNCTION later CASCADE; UPDATE tasks SET due_at = now() WHERE kind = 'join'")
    with refused("OperationAborted"):
        await completing
    await announced(new)
    await s3.abort_multipart_upload(**begun)


async def test_parts_count_towards_the_quota_and_abandoned_ones_are_removed(either, account, user):
    s3, content = await account.boto(), either.new_upload(user, size=600_000).content
    old, fresh = await s3.begin("old"), await s3.begin("fresh")
    await s3.part(old, 1, content)
    async with either.changed("inbox", SDA_SFTP_QUOTA_GB="0.001", SDA_S3_INBOX_ABANDONED_DAYS="1"):
        with refused("QuotaExceeded", "may hold 1.0 MB"):
            await s3.put_object(Key="more", Body=content)
        age = "UPDATE multipart_uploads SET modified_at = now() - '8 days'::interval WHERE id = $1"
        await either.database.execute(age, old["UploadId"])

    async def only_the_fresh_one():
        return [each["Key"] for each in (await s3.list_multipart_uploads())["Uploads"]] == ["fresh"]

    await eventually(only_the_fresh_one)
    is_forgotten = "SELECT NOT EXISTS (SELECT FROM multipart_uploads WHERE id = $1)"
    await eventually(lambda: either.database.fetchval(is_forgotten, old["UploadId"]))
    await s3.abort_multipart_upload(**fresh)
    assert await stored(either, user) == []
    assert not (either.node.path / "inbox/.sda/parts" / old["UploadId"]).exists()
