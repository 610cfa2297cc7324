"""Storage in an S3 bucket."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from sda_common.concurrency import read_ahead
from sda_common.storage.base import (
    CHUNK_SIZE,
    Changed,
    Chunks,
    Entry,
    Listing,
    Missing,
    Partial,
    Reader,
    Replay,
    Storage,
    exactly,
)
from sda_common.storage.bucket import Bucket, patiently
from sda_common.storage.multipart import MIN_PART_SIZE, MultipartUpload
from sda_common.storage.settings import StorageSettings

_RANGE_SIZE = 4 * CHUNK_SIZE
_RANGES_AHEAD = 2


class S3Storage(Storage):
    def __init__(self, settings: StorageSettings) -> None:
        self._bucket = Bucket(settings)

    async def check(self, *, writing: bool = False) -> None:
        await self._bucket.check()

    async def scan(self) -> Listing:
        listing = Listing()
        cursor: dict[str, str] = {}
        while True:
            page = await self._bucket.request("list_objects_v2", Prefix=self._bucket.prefix, **cursor)
            listing.entries += [
                _entry(self._key_of(item), item["Size"], item)
                for item in page.get("Contents", ())
                if not item["Key"].endswith("/")
            ]
            if not page["IsTruncated"]:
                return listing
            cursor = {"ContinuationToken": page["NextContinuationToken"]}

    async def stat(self, key: str) -> Entry:
        head = await self._bucket.request("head_object", key)
        return _entry(key, head["ContentLength"], head)

    @asynccontextmanager
    async def open(self, key: str) -> AsyncIterator[Reader]:
        yield _Reader(self._bucket, await self.stat(key))

    async def write(self, key: str, size: int, chunks: Chunks, replay: Replay | None = None) -> None:
        if size > MIN_PART_SIZE:
            await self._abort_writes(key)
            await MultipartUpload(self._bucket, key, size, replay).run(exactly(size, chunks))
        else:
            body = b"".join([chunk async for chunk in exactly(size, chunks)])
            await self._bucket.request("put_object", key, Body=body)

    async def delete(self, key: str) -> None:
        await self._abort_writes(key)
        with suppress(Missing):
            await self._bucket.request("delete_object", key)

    async def partials(self, key: str | None = None) -> list[Partial]:
        found = []
        query = {"Prefix": self._bucket.prefix + key} if key else {}  # MinIO takes a whole key here, or nothing
        while True:
            page = await self._bucket.request("list_multipart_uploads", **query)
            found += [
                Partial(self._key_of(upload), upload["UploadId"], upload["Initiated"].timestamp())
                for upload in page.get("Uploads", ())
                if upload["Key"].startswith(self._bucket.prefix) and key in (None, self._key_of(upload))
            ]
            if not page["IsTruncated"]:
                return found
            query |= {"KeyMarker": page["NextKeyMarker"], "UploadIdMarker": page["NextUploadIdMarker"]}

    async def abort(self, partial: Partial) -> None:
        with suppress(Missing):
            await self._bucket.request("abort_multipart_upload", partial.key, UploadId=partial.handle)

    async def close(self) -> None:
        await self._bucket.close()

    async def _abort_writes(self, key: str) -> None:
        for partial in await self.partials(key):
            await self.abort(partial)

    def _key_of(self, item: Any) -> str:
        return str(item["Key"]).removeprefix(self._bucket.prefix)


def _entry(key: str, size: int, item: Any) -> Entry:
    return Entry(key, size, item["LastModified"].timestamp(), version=item["ETag"].strip('"'))


class _Reader:
    def __init__(self, bucket: Bucket, entry: Entry) -> None:
        self._bucket = bucket
        self.entry = entry

    async def chunks(self, start: int = 0, stop: int | None = None) -> Chunks:
        stop = self.entry.size if stop is None else stop
        reads = (
            asyncio.create_task(self._read(at, min(at + _RANGE_SIZE, stop))) for at in range(start, stop, _RANGE_SIZE)
        )
        async for data in read_ahead(reads, _RANGES_AHEAD):
            for at in range(0, len(data), CHUNK_SIZE):
                yield data[at : at + CHUNK_SIZE]

    async def _read(self, start: int, stop: int) -> memoryview:
        wanted = {"Range": f"bytes={start}-{stop - 1}", "IfMatch": f'"{self.entry.version}"'}
        try:
            response = await patiently(lambda: self._bucket.request("get_object", self.entry.key, **wanted))
        except Missing as error:
            raise Changed(f"{self.entry.key} was removed while it was read") from error
        return memoryview(response["Body"])
