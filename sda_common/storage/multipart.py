"""A multipart upload whose memory does not depend on the size of its parts."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from sda_common.concurrency import in_thread, result_of, run_aside, start_aside
from sda_common.errors import Outage
from sda_common.storage.base import CHUNK_SIZE, Chunks, Entry, Missing, Replay, Taken
from sda_common.storage.bucket import Attempt, Bucket, content_md5, is_worth_repeating, patiently, persistently

MIN_PART_SIZE = 16 * 2**20
MAX_PARTS = 10_000
_COPIED_PART_SIZE = 64 * 2**20
_COPIED_PARTS_AT_ONCE = 4
_WRITE_SIZE = 2**19  # TLS holds two more copies of what is written in one go


def part_size(size: int) -> int:
    return max(MIN_PART_SIZE, -(-size // (MAX_PARTS * CHUNK_SIZE)) * CHUNK_SIZE)


class MultipartUpload:
    """Parts are streamed, since those of the largest objects exceed 500 MiB. One that fails is read again."""

    def __init__(self, attempt: Attempt, size: int, replay: Replay | None) -> None:
        self._attempt = attempt
        self._bucket = attempt.bucket
        self._key = attempt.key
        self._size = size
        self._part_size = part_size(size)
        # Up to 24 MiB of a part wait for a slow server, and all of them must fit in the storage's `buffer_mib`.
        self._parts_at_once = 3 if self._part_size == MIN_PART_SIZE else 2
        self._replay = replay

    def run(self, chunks: Chunks, condition: dict[str, str]) -> None:
        self._assemble(lambda: self._send_parts(chunks), condition)

    def copy(self, bucket: Bucket, source: Entry, offset: int, count: Callable[[int], None]) -> None:
        """Have the server take the parts from one version of another of its objects, from `offset` on."""
        size = max(self._part_size, _COPIED_PART_SIZE)
        where = {"Bucket": bucket.name, "Key": bucket.prefix + source.key}
        common = {"CopySource": where, "CopySourceIfMatch": f'"{source.version}"'}
        turns = asyncio.Semaphore(_COPIED_PARTS_AT_ONCE)

        async def copy_part(number: int, begin: int) -> dict[str, Any]:
            end = min(begin + size, source.size)
            part = {"UploadId": self._id, "PartNumber": number, "CopySourceRange": f"bytes={begin}-{end - 1}"}
            async with turns:
                response = await patiently(
                    lambda: self._bucket.request("upload_part_copy", self._key, **common, **part)
                )
            count(end - begin)
            return {"PartNumber": number, "ETag": response["CopyPartResult"]["ETag"]}

        def copy_parts() -> list[dict[str, Any]]:
            parts = [start_aside(copy_part(*each)) for each in enumerate(range(offset, source.size, size), 1)]
            try:
                return [result_of(part) for part in parts]
            finally:
                for part in parts:
                    part.cancel()

        self._assemble(copy_parts, {})

    def _assemble(self, make_parts: Callable[[], list[dict[str, Any]]], condition: dict[str, str]) -> None:
        creation = self._bucket.request("create_multipart_upload", self._key, Metadata=self._attempt.metadata)
        self._id = run_aside(creation)["UploadId"]
        try:
            run_aside(complete(self._attempt, self._id, make_parts(), **condition))
        except BaseException:
            with suppress(Exception):  # what stays is cleared by the next write, or by the janitor
                abort = self._bucket.request("abort_multipart_upload", self._key, UploadId=self._id)
                start_aside(asyncio.wait_for(abort, 5)).result()
            raise

    def _send_parts(self, chunks: Chunks) -> list[dict[str, Any]]:
        sending: deque[Future[dict[str, Any]]] = deque()
        sent = []
        offset = 0
        try:
            for chunk in map(_lasting, chunks):
                while chunk:
                    if offset % self._part_size == 0:
                        if len(sending) == self._parts_at_once:
                            sent.append(result_of(sending.popleft()))
                        feed = _Feed(min(self._part_size, self._size - offset))
                        sending.append(start_aside(self._send_part(offset, feed)))
                    room = self._part_size - offset % self._part_size
                    piece, chunk = chunk[:room], chunk[room:]
                    run_aside(feed.put(piece))
                    offset += len(piece)
            return sent + [result_of(part) for part in sending]
        finally:
            for part in sending:
                part.cancel()

    async def _send_part(self, offset: int, feed: "_Feed") -> dict[str, Any]:
        try:
            # A part that cannot be read again, or whose checksum goes ahead of it, is held in memory if it fits.
            if feed.size <= MIN_PART_SIZE and (self._replay is None or self._bucket.needs_checksums):
                pieces = [piece async for piece in feed.chunks()]
                return await self._send_with_repeats(offset, feed.size, lambda: iter(pieces))
            if self._replay is None or not self._bucket.needs_checksums:
                return await self._upload(offset, feed.size, feed.chunks())
        except Exception as error:
            if self._replay is None or not (isinstance(error, Outage) or is_worth_repeating(error)):
                raise
        finally:
            feed.close()
        return await self._send_with_repeats(offset, feed.size, partial(self._replay, offset, offset + feed.size))

    async def _send_with_repeats(self, offset: int, size: int, read: Callable[[], Chunks]) -> dict[str, Any]:
        async def send() -> dict[str, Any]:
            checksum = {"ContentMD5": await in_thread(content_md5, read())} if self._bucket.needs_checksums else {}
            return await self._upload(offset, size, _pulled(read()), **checksum)

        return await patiently(lambda: persistently(send))

    async def _upload(self, offset: int, size: int, chunks: AsyncIterator[memoryview], **more: str) -> dict[str, Any]:
        number = offset // self._part_size + 1
        return {"PartNumber": number, "ETag": await _upload_part(self._attempt, self._id, number, size, chunks, **more)}


def send_part(attempt: Attempt, upload_id: str, number: int, size: int, chunks: Chunks) -> str:
    """Stream one part that cannot be read again, and return its ETag."""
    feed = _Feed(size, CHUNK_SIZE)

    async def send() -> str:
        try:
            return await _upload_part(attempt, upload_id, number, size, feed.chunks())
        finally:
            feed.close()

    sending = start_aside(send())
    try:
        for chunk in chunks:
            run_aside(feed.put(_lasting(chunk)))
        return result_of(sending)
    finally:
        sending.cancel()


async def complete(attempt: Attempt, upload_id: str, parts: list[dict[str, Any]], **condition: str) -> None:
    parameters = {"UploadId": upload_id, "MultipartUpload": {"Parts": parts}, **condition}
    try:
        await patiently(partial(attempt.bucket.request, "complete_multipart_upload", attempt.key, **parameters))
    except (Missing, Taken) as error:
        if not await attempt.has_worked():
            raise (_forgotten(attempt.bucket) if isinstance(error, Missing) else error) from None


async def _upload_part(
    attempt: Attempt, upload_id: str, number: int, size: int, chunks: AsyncIterator[memoryview], **more: str
) -> str:
    body = _Body(chunks)
    try:
        response = await attempt.bucket.request_once(
            "upload_part", attempt.key, UploadId=upload_id, PartNumber=number, ContentLength=size, Body=body, **more
        )
    except Missing as error:
        raise _forgotten(attempt.bucket) from error
    except Exception as error:
        raise body.error or error from None
    return str(response["ETag"])


class Forgotten(Outage):
    """The store no longer knows a multipart upload, or one of its parts. The upload has to begin again."""


def _forgotten(bucket: Bucket) -> Forgotten:
    return Forgotten(f"s3://{bucket.name} no longer knows a multipart upload")


def _lasting(chunk: memoryview) -> memoryview:
    return chunk if chunk.readonly else memoryview(bytes(chunk))


async def _pulled(chunks: Chunks) -> AsyncIterator[memoryview]:
    while (chunk := await in_thread(next, chunks, None)) is not None:
        yield _lasting(chunk)


class _Feed:
    """The bytes of one part, on their way from the source to the request."""

    def __init__(self, size: int, most_waiting: int = MIN_PART_SIZE) -> None:
        self.size = size
        self._most_waiting = most_waiting
        self._pieces: asyncio.Queue[memoryview] = asyncio.Queue()
        self._waiting_bytes = 0
        self._has_room = asyncio.Event()
        self._closed = False

    async def put(self, piece: memoryview) -> None:
        while self._waiting_bytes > self._most_waiting and not self._closed:
            self._has_room.clear()
            await self._has_room.wait()
        if not self._closed:
            self._waiting_bytes += len(piece)
            self._pieces.put_nowait(piece)

    async def chunks(self) -> AsyncIterator[memoryview]:
        left = self.size
        while left:
            piece = await self._pieces.get()
            left -= len(piece)
            self._waiting_bytes -= len(piece)
            self._has_room.set()
            yield piece

    def close(self) -> None:
        self._closed = True
        self._has_room.set()
        while not self._pieces.empty():
            self._pieces.get_nowait()


class _Body:
    """A stream that botocore takes for a file, and aiohttp iterates."""

    def __init__(self, chunks: AsyncIterator[memoryview]) -> None:
        self._chunks = chunks
        self.error: Exception | None = None
        """The source's own error, which the SDK would report as a lost connection."""

    def read(self) -> bytes:
        raise TypeError("a streamed part can only be iterated")

    async def __aiter__(self) -> AsyncIterator[memoryview]:
        try:
            async for chunk in self._chunks:
                for at in range(0, len(chunk), _WRITE_SIZE):
                    yield chunk[at : at + _WRITE_SIZE]
        except Exception as error:
            self.error = error
            raise
