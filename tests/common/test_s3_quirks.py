"""What other S3 stores do and MinIO does not. A proxy in front of MinIO adds each fault."""

import io
import os
import re
from collections import Counter
from contextlib import asynccontextmanager, closing, nullcontext
from uuid import uuid4

import aiohttp
import pytest
from aiohttp import web
from botocore.exceptions import ClientError
from yarl import URL

from sda_common.concurrency import in_thread, run_aside
from sda_common.errors import Outage
from sda_common.storage import bodies, load_storage, multipart
from sda_common.storage.digests import sha256_of
from tests.harness.journey import read, stream

LARGE = os.urandom(33 * 2**20)


def error(status, code, message=""):
    text = f"<?xml version='1.0'?><Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return web.Response(status=status, text=text, content_type="application/xml")


def kind_of(request):
    return request.method, *sorted(request.query.keys() & {"uploads", "uploadId", "partNumber", "list-type"})


@asynccontextmanager
async def store(rig, quirk, **bucket):
    """`quirk` gets each request, and a function that passes it on."""

    async def serve(request):
        body = await request.read()

        async def forward():
            url = URL(f"http://127.0.0.1:{rig.node.home.port('minio')}{request.raw_path}", encoded=True)
            headers = {name: value for name, value in request.headers.items() if name != "Expect"}
            async with http.request(
                request.method, url, data=io.BytesIO(body) if body else None, headers=headers
            ) as answer:
                kept = {name: value for name, value in answer.headers.items() if name != "Transfer-Encoding"}
                if request.method != "HEAD":
                    kept.pop("Content-Length", None)
                return web.Response(status=answer.status, body=await answer.read(), headers=kept)

        is_setting_up = request.method == "PUT" and request.path.count("/") == 1
        return await (forward() if is_setting_up else quirk(request, forward))

    application = web.Application(client_max_size=2**26)
    application.router.add_route("*", "/{path:.*}", serve)
    await (runner := web.AppRunner(application, shutdown_timeout=0.1)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    settings = {name: value for name, value in rig.node.env.items() if name.startswith("SDA_ARCHIVE_S3_")}
    settings["SDA_ARCHIVE_S3_ENDPOINT"] = f"http://127.0.0.1:{runner.addresses[0][1]}"
    settings["SDA_ARCHIVE_LOCATION"] = f"s3://quirks-{uuid4().hex}"
    try:
        async with aiohttp.ClientSession(skip_auto_headers=["Content-Type", "Accept-Encoding"]) as http:
            with closing(load_storage("archive", settings)) as storage:
                await in_thread(lambda: run_aside(storage._bucket.request("create_bucket", **bucket)))
                yield storage
    finally:
        await runner.cleanup()


async def write(storage, key, data):
    await in_thread(storage.write, key, len(data), stream(data), lambda begin, end: stream(data[begin:end]))


@pytest.mark.parametrize("answer", [(500, "InternalError"), (400, "RequestTimeout")], ids=str)
@pytest.mark.parametrize("has_worked", [False, True])
async def test_a_request_that_the_server_stumbles_over_is_repeated(s3, answer, has_worked):
    seen = Counter()

    async def stumble_once(request, forward):
        seen[kind := kind_of(request)] += 1
        if seen[kind] > 1:
            return await forward()
        if has_worked:
            await forward()
        return error(*(answer if request.method != "HEAD" else (500, "")))

    async with store(s3, stumble_once) as storage:
        for key, data in {"small": b"x", "large": LARGE}.items():
            await write(storage, key, data)
            assert await in_thread(read, storage, key) == data
    assert seen["PUT", "partNumber", "uploadId"] == 4  # three parts, and one of them twice


@pytest.mark.parametrize("size", [1, len(LARGE)])
async def test_an_exclusive_write_from_a_stream_survives_errors_that_come_after_the_work(s3, size):
    seen = Counter()

    async def stumble_afterwards(request, forward):
        seen[kind := kind_of(request)] += 1
        answer = await forward()
        is_hit = seen[kind] == (2 if request.method == "HEAD" else 1)  # the first HEAD asks who wrote the object
        return error(503 if request.method == "HEAD" else 500, "InternalError") if is_hit else answer

    async with store(s3, stumble_afterwards) as storage:
        await in_thread(lambda: storage.write("a", size, stream(LARGE[:size]), exclusive=True))
        assert await in_thread(read, storage, "a") == LARGE[:size]


async def test_an_error_inside_an_answer_of_200_is_no_success(s3):
    completions = []

    async def fail_late(request, forward):
        if kind_of(request) == ("POST", "uploadId") and not completions:
            completions.append(request)
            return error(200, "InternalError")
        return await forward()

    async with store(s3, fail_late) as storage:
        await write(storage, "a", LARGE)
        assert (await in_thread(read, storage, "a") == LARGE, len(completions)) == (True, 1)


@pytest.mark.parametrize("has_worked", [False, True])
async def test_a_part_that_the_server_has_lost_is_an_outage_unless_the_object_is_there(s3, has_worked):
    async def lose_a_part(request, forward):
        if kind_of(request) != ("POST", "uploadId"):
            return await forward()
        if has_worked:
            await forward()
        return error(400, "InvalidPart")

    async with store(s3, lose_a_part) as storage:
        with nullcontext() if has_worked else pytest.raises(Outage):
            await write(storage, "a", LARGE)
        assert await in_thread(storage.exists, "a") == has_worked


async def test_a_copy_within_the_server_whose_parts_are_refused_is_left_to_reading_and_writing(s3):
    has_copied = []

    async def refuse_copied_parts(request, forward):
        if "x-amz-copy-source" in request.headers:
            has_copied.append(True)
        return error(400, "InvalidPart") if has_copied and request.method == "POST" else await forward()

    def copy(storage):
        with storage.open("a") as source:
            return storage.copy_within_server("b", source, 0, lambda _: None)

    async with store(s3, refuse_copied_parts) as storage:
        await write(storage, "a", LARGE)
        assert (await in_thread(copy, storage), bool(has_copied)) == (False, True)


async def test_an_object_that_always_gives_500_is_no_outage(s3):
    async def break_one(request, forward):
        return error(500, "InternalError") if request.path.endswith("/broken") else await forward()

    async with store(s3, break_one) as storage:
        with pytest.raises(ClientError):
            await in_thread(storage.stat, "broken")


@pytest.mark.parametrize(
    ("failing", "from_the_start", "verdict"),
    [("/a", True, bodies.Damage), ("/a", False, bodies.Damage), ("", True, Outage)],
)
async def test_a_body_that_always_gives_500_is_damaged_unless_all_objects_do(s3, failing, verdict, from_the_start):
    data, broken = LARGE[: 2**18], []

    async def break_reading(request, forward):
        if broken and request.path.endswith(failing):
            return error(500, "InternalError")
        return await forward()

    def meter(chunks):
        broken.append(True)
        return chunks

    async with store(s3, break_reading) as storage:
        await write(storage, "a", data)
        if from_the_start:
            broken.append(True)
        body = bodies.Body(len(data), sha256_of(stream(data)))
        with pytest.raises(verdict):
            await in_thread(bodies.examine, bodies.Place(storage, "a"), body, meter)


@pytest.mark.parametrize("most_lost", ["NextContinuationToken", "NextContinuationToken|Contents"])
async def test_a_truncated_listing_without_a_token_is_never_taken_for_the_whole(s3, most_lost):
    async def truncate(request, forward):
        answer = await forward()
        if "list-type" in request.query and len(found := re.findall("<Contents>.*?</Contents>", answer.text)) > 2:
            text = answer.text.replace("".join(found[2:]), "").replace("<IsTruncated>false", "<IsTruncated>true")
            answer.text = re.sub(rf"<({most_lost})>.*?</\1>", "", text)
        return answer

    async with store(s3, truncate) as storage:
        for key in (keys := ["a", "b c", "d+e", "f%20", "å"]):
            await write(storage, key, b"x")
        if "Contents" in most_lost:
            with pytest.raises(Outage, match="part of a listing"):
                await in_thread(storage.scan)
        else:
            assert [entry.key for entry in (await in_thread(storage.scan)).entries] == keys


async def test_an_object_that_is_shown_late_is_not_missing(s3):
    looks = Counter()

    async def hide_at_first(request, forward):
        if request.method in ("HEAD", "GET") and request.path.endswith(("/first", "/second")):
            looks[request.path] += 1
            if looks[request.path] <= 3:
                return error(404, "NoSuchKey")
        return await forward()

    async with store(s3, hide_at_first) as storage:
        await write(storage, "first", b"body")
        first, second = (bodies.Place(storage, key) for key in ("first", "second"))
        await in_thread(bodies.duplicate, first, second, bodies.Body(4, sha256_of(stream(b"body"))), iter)
        assert await in_thread(read, storage, "second") == b"body"


@pytest.mark.parametrize(("size", "most_parts"), [(1, 10_000), (len(LARGE), 10_000), (len(LARGE), 2)])
async def test_a_bucket_with_object_lock_gets_checksums(s3, monkeypatch, size, most_parts):
    """With two parts at most, each is too large to be held in memory."""
    monkeypatch.setattr(multipart, "MAX_PARTS", most_parts)
    refused = []

    async def as_aws_does(request, forward):
        if request.method == "PUT" and "Content-MD5" not in request.headers:
            refused.append(request)
            needed = "Content-MD5 OR x-amz-checksum- HTTP header is required for Put requests with Object Lock"
            return error(400, "InvalidRequest", needed)
        return await forward()

    async with store(s3, as_aws_does, ObjectLockEnabledForBucket=True) as storage:
        await write(storage, "a", LARGE[:size])
        assert refused
        refused.clear()
        await write(storage, "b", LARGE[:size])
        assert ([await in_thread(read, storage, key) == LARGE[:size] for key in "ab"], refused) == ([True, True], [])


@pytest.mark.parametrize(("size", "requests"), [(0, ["GET", "HEAD"]), (2**17, ["GET"]), (2**17 + 1, ["GET", "GET"])])
async def test_a_small_object_is_opened_and_read_with_one_request(s3, size, requests):
    seen = []

    async def note(request, forward):
        if request.path.endswith("/a"):
            seen.append(request.method)
        return await forward()

    async with store(s3, note) as storage:
        await write(storage, "a", LARGE[:size])
        seen.clear()
        assert await in_thread(read, storage, "a") == LARGE[:size]
    assert seen == requests
