"""A multipart upload whose memory does not depend on the size of its parts."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from sda_common.concurrency import abandon
from sda_common.errors import Outage
from sda_common.storage.base import CHUNK_SIZE, Chunks, Missing, Replay
from sda_common.storage.bucket import Bucket, patiently

MIN_PART_SIZE = 16 * 2**20
MAX_PARTS = 10_000
_PARTS_AT_ONCE = 3


def part_size(size: int) -> int:
    return max(MIN_PART_SIZE, -(-size // (MAX_PARTS * CHUNK_SIZE)) * CHUNK_SIZE)


class MultipartUpload:
    """Parts are streamed, since those of the largest objects exceed 500 MiB. One that fails is read again."""

    def __init__(self, bucket: Bucket, key: str, size: int, replay: Replay | None) -> None:
        self._bucket = bucket
        self._key = key
        self._size = size
        self._part_size = part_size(size)
        self._replay = replay

    async def run(self, chunks: Chunks) -> None:
        self._id = (await self._bucket.request("create_multipart_upload", self._key))["UploadId"]
        try:
            parts = await self._send_parts(chunks)
            await patiently(lambda: self._request("complete_multipart_upload", MultipartUpload={"Parts": parts}))
        except BaseException:
            with suppress(Exception):  # what stays is cleared by the next write, or by the janitor
                await asyncio.wait_for(self._request("abort_multipart_upload"), 5)
            raise

    async def _send_parts(self, chunks: Chunks) -> list[dict[str, Any]]:
        sending: deque[asyncio.Future[dict[str, Any]]] = deque()
        sent = []
        offset = 0
        try:
            async for chunk in chunks:
                while chunk:
                    if offset % self._part_size == 0:
                        if len(sending) == _PARTS_AT_ONCE:
                            sent.append(await sending.popleft())
                        feed = _Feed(min(self._part_size, self._size - offset))
                        sending.append(asyncio.create_task(self._send_part(offset, feed)))
                    room = self._part_size - offset % self._part_size
                    piece, chunk = chunk[:room], chunk[room:]
                    await feed.put(piece)
                    offset += len(piece)
            while sending:
                sent.append(await sending.popleft())
        finally:
            abandon(sending)
        return sent

    async def _send_part(self, offset: int, feed: "_Feed") -> dict[str, Any]:
        number = offset // self._part_size + 1

        async def send(chunks: Chunks) -> dict[str, Any]:
            body = _Body(chunks)
            try:
                response = await self._request("upload_part", PartNumber=number, ContentLength=feed.size, Body=body)
            except Exception as error:
                raise body.error or error from None
            return {"PartNumber": number, "ETag": response["ETag"]}

        try:
            return await send(feed.chunks())
        except Outage:
            if (replay := self._replay) is None:
                raise
        finally:
            feed.close()
        return await patiently(lambda: send(replay(offset, offset + feed.size)))

    async def _request(self, operation: str, **parameters: Any) -> Any:
        try:
            return await self._bucket.request(operation, self._key, UploadId=self._id, **parameters)
        except Missing as error:
            raise Outage(f"s3://{self._bucket.name} no longer knows the upload of {self._key}") from error


class _Feed:
    """The bytes of one part, on their way from the source to the request."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._queue: asyncio.Queue[memoryview] = asyncio.Queue(MIN_PART_SIZE // CHUNK_SIZE + 1)
        self._closed = False

    async def put(self, piece: memoryview) -> None:
        if not self._closed:
            await self._queue.put(piece)

    async def chunks(self) -> Chunks:
        left = self.size
        while left:
            piece = await self._queue.get()
            left -= len(piece)
            yield piece

    def close(self) -> None:
        self._closed = True
        while not self._queue.empty():
            self._queue.get_nowait()


class _Body:
    """A stream that botocore takes for a file, and aiohttp iterates."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self.error: Exception | None = None
        """The source's own error, which the SDK would report as a lost connection."""

    def read(self) -> bytes:
        raise TypeError("a streamed part can only be iterated")

    async def __aiter__(self) -> AsyncIterator[memoryview]:
        try:
            async for chunk in self._chunks:
                yield chunk
        except Exception as error:
            self.error = error
            raise
