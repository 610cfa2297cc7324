"""Requests to the S3 inbox that no right client makes. botocore signs them, and they are then tampered with."""

import asyncio
import base64
import hashlib
import zlib
from urllib.parse import urlsplit

import aiohttp
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from sda_common.s3.checksums import CHECKSUMS
from tests.harness.account import Account
from tests.harness.waiting import eventually
from tests.inbox.test_s3 import stored

BODY = b"crypt4gh" + bytes(1000)
CHUNKED = {"x-amz-content-sha256": "STREAMING-UNSIGNED-PAYLOAD-TRAILER", "x-amz-decoded-content-length": "1008"}


@pytest.fixture
async def access(posix, user, tmp_path):
    return await Account(posix, user, tmp_path).s3_access()


def signed(access, headers):
    headers = {"x-amz-content-sha256": hashlib.sha256(BODY).hexdigest()} | headers
    request = AWSRequest("PUT", f"{access.url}/{access.bucket}/a", headers)
    SigV4Auth(Credentials(access.bucket, access.secret_key, access.session_token), "s3", "any").add_auth(request)
    return dict(request.headers)


async def put(access, body, headers, key="a"):
    async with aiohttp.request("PUT", f"{access.url}/{access.bucket}/{key}", data=body, headers=headers) as response:
        return (await response.text()).partition("<Code>")[2].partition("<")[0] or response.status


async def test_what_has_been_changed_after_signing_is_refused(posix, access, user):
    headers = signed(access, {})
    assert await put(access, BODY[:-1] + b"x", headers) == "XAmzContentSHA256Mismatch"
    assert await put(access, BODY, headers, key="b") == "SignatureDoesNotMatch"
    assert await put(access, BODY, headers | {"x-amz-content-sha256": "UNSIGNED-PAYLOAD"}) == "SignatureDoesNotMatch"
    assert await put(access, BODY, headers | {"x-amz-meta-added": "later"}) == "AccessDenied"
    assert await put(access, BODY, headers | {"X-Amz-Date": "20200101T000000Z"}) == "RequestTimeTooSkewed"
    assert await put(access, BODY, {}) == "AccessDenied"
    assert await stored(posix, user) == []
    assert await put(access, BODY, headers) == 200


async def test_chunks_have_to_add_up_and_to_have_their_checksum_and_signatures(posix, access, user):
    whole = b"8\r\n%s\r\n3e8\r\n%s\r\n0\r\n" % (BODY[:8], BODY[8:])
    for body in (
        whole[:500],
        whole[:13] + b"0\r\n\r\n",
        whole.replace(b"3e8", b"3e9"),
        b"f" * 2000,
        whole + bytes(2000),
    ):
        assert await put(access, body, signed(access, CHUNKED)) == "IncompleteBody"
    with_trailer = signed(access, CHUNKED | {"x-amz-trailer": "x-amz-checksum-crc32"})
    for trailer in (b"\r\n", b"x-amz-checksum-crc32:AAAAAA==\r\n\r\n"):
        assert await put(access, whole + trailer, with_trailer) == "BadDigest"
    each_signed = signed(access, CHUNKED | {"x-amz-content-sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"})
    forged = whole.replace(b"8\r\n", b"8;chunk-signature=%s\r\n" % (b"0" * 64))
    assert await put(access, forged + b"\r\n", each_signed) == "SignatureDoesNotMatch"
    assert await stored(posix, user) == []
    assert await put(access, whole + b"\r\n", signed(access, CHUNKED)) == 200
    assert (posix.node.path / "inbox" / user / "a").read_bytes() == BODY


async def test_a_body_that_breaks_off_leaves_nothing(posix, access, user):
    address = urlsplit(access.url)
    headers = signed(access, {"x-amz-content-sha256": "UNSIGNED-PAYLOAD"}) | {"Host": address.netloc}
    lines = [f"PUT /{access.bucket}/a HTTP/1.1", *map(": ".join, headers.items()), f"Content-Length: {2**24}", "", ""]
    _, writer = await asyncio.open_connection(address.hostname, address.port)
    writer.write("\r\n".join(lines).encode() + BODY + bytes(2**23))
    await eventually(lambda: stored(posix, user))
    writer.close()

    async def nothing_is_left():
        return not await stored(posix, user)

    await eventually(nothing_is_left)


@pytest.mark.parametrize(
    ("kind", "check"), [("crc32", "cbf43926"), ("crc32c", "e3069283"), ("crc64nvme", "ae8b14860a799888")]
)
def test_each_crc_has_its_published_check_value(kind, check):
    crc = CHECKSUMS[kind]()
    crc.update(b"1234")
    crc.update(memoryview(b"56789"))
    assert crc.digest().hex() == check


async def test_a_crc_of_the_parts_crcs_is_checked_too_and_need_not_name_its_type(posix, user, tmp_path):
    s3, content = await Account(posix, user, tmp_path).boto(), posix.new_upload(user).content
    begun = await s3.begin("a")
    listed = {"Parts": [await s3.part(begun, 1, content)]}
    of_crcs = base64.b64encode(zlib.crc32(zlib.crc32(content).to_bytes(4)).to_bytes(4)).decode()

    with pytest.raises(ClientError, match="BadDigest"):
        await s3.complete_multipart_upload(**begun, MultipartUpload=listed, ChecksumCRC32="AAAAAA==")
    await s3.complete_multipart_upload(**begun, MultipartUpload=listed, ChecksumCRC32=f"{of_crcs}-1")

    assert await s3.keys() == ["a"]
