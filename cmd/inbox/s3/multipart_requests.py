"""Requests about an upload in parts."""

import asyncio
import time
from contextlib import suppress
from itertools import chain
from urllib.parse import quote

from aiohttp import web
from asyncpg import Record

from inbox.bundles import is_named_as_bundle
from inbox.gate import Gate
from inbox.s3 import documents
from inbox.s3.buckets import MOST_IN_A_PAGE, owner_of
from inbox.s3.calls import Call
from inbox.s3.errors import S3Error, as_s3_error
from inbox.s3.intake import MIB_TO_STREAM, Intake, through
from inbox.s3.multipart_uploads import MultipartUploads, no_such_upload, require_open
from inbox.s3.objects import quoted
from inbox.s3.part_stores import Part
from inbox.s3.payload import Payload
from sda_common.concurrency import abandon, in_thread
from sda_common.errors import BadUpload, UploadProblem
from sda_common.storage.base import Missing

_MOST_PARTS = 10_000
_SECONDS_FOR_THE_FIRST_PART = 2
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 5


class Multipart:
    def __init__(self, uploads: MultipartUploads, intake: Intake) -> None:
        self._uploads = uploads
        self._intake = intake

    async def create(self, call: Call) -> web.Response:
        upload_id = await self._uploads.create(call.user, call.key, call.path, call.metadata)
        fields = {"Bucket": call.bucket, "Key": call.key, "UploadId": upload_id}
        return documents.answer("InitiateMultipartUploadResult", fields)

    async def put_part(self, call: Call) -> web.Response:
        if "x-amz-copy-source" in call.request.headers:
            raise S3Error("NotImplemented", "Files cannot be copied or renamed in the inbox.")
        if not 1 <= (number := call.number("partNumber", 0)) <= _MOST_PARTS:
            raise S3Error("InvalidRequest", f"A file can have {_MOST_PARTS:,} parts. Make them larger.")
        upload, payload, gate = await self._find(call), Payload(call.request, call.signed), Gate()
        require_open(upload)
        if not payload.checksums:  # MD5 is the slowest by far, and a client that sends another has no use for it
            payload.also_compute_md5()
        if number > 1:
            gate.begin_in_the_middle(await self._starts_as_bundle(call, upload))
        try:
            async with self._intake.taking(call.user, payload, MIB_TO_STREAM):
                part = await self._store(upload, number, payload, gate)
        except (BadUpload, Missing) as error:  # the other parts are of the same bad file, or the storage has lost them
            refusal = no_such_upload() if isinstance(error, Missing) else error
            with suppress(S3Error):
                await self._uploads.abort(upload, refusal)
            raise refusal from None
        await self._uploads.add_part(upload, part, payload.etag, payload.checksums)
        return web.Response(headers={"ETag": quoted(payload.etag), **payload.checksums})

    async def _store(self, upload: Record, number: int, payload: Payload, gate: Gate) -> Part:
        chunks = through(gate, payload.chunks())
        if number == 1:
            if (first := await in_thread(next, chunks, None)) is None:
                raise BadUpload(UploadProblem.EMPTY)
            await self._uploads.note_start(upload, gate.is_bundle)
            chunks = chain([first], chunks)
        return await self._uploads.write_part(upload, number, payload.size, chunks)

    async def _starts_as_bundle(self, call: Call, upload: Record) -> bool | None:
        """Clients send the first part along with the next few, so those wait a moment for the gate to see it.

        Without it, the gate can tell only plaintext that is not compressed, or is BGZF.
        """
        is_bundle: bool | None = upload["is_bundle"]
        if is_bundle is None and not await self._uploads.parts_of(upload):
            deadline = time.monotonic() + _SECONDS_FOR_THE_FIRST_PART
            while is_bundle is None and time.monotonic() < deadline:
                await asyncio.sleep(0.01)
                require_open(upload := await self._find(call))
                is_bundle = upload["is_bundle"]
        return True if is_bundle is None and is_named_as_bundle(call.key) else is_bundle

    async def complete(self, call: Call) -> web.StreamResponse:
        upload = await self._find(call)
        items = await self._intake.items_in_document(call, "Part")
        try:
            listed = [(int(item["PartNumber"]), item["ETag"].strip().strip('"')) for item in items]
        except (KeyError, ValueError):
            raise S3Error("MalformedXML", "Each part needs its number and its ETag.") from None
        await self._uploads.complete(upload, listed, call.request.headers)

        joining = asyncio.ensure_future(self._uploads.until_joined(upload))
        try:
            return await _answer_when_done(call, joining)
        finally:
            abandon(joining)

    async def abort(self, call: Call) -> web.Response:
        await self._uploads.abort(await self._find(call))
        return web.Response(status=204)

    async def list_parts(self, call: Call) -> web.Response:
        upload = await self._find(call)
        if upload["etag"] or upload["is_aborted"]:
            raise no_such_upload()
        after, most = (
            call.number("part-number-marker", 0),
            min(call.number("max-parts", MOST_IN_A_PAGE), MOST_IN_A_PAGE),
        )
        found = [part for part in await self._uploads.parts_of(upload) if part["number"] > after]
        parts = [
            {
                "PartNumber": part["number"],
                "LastModified": part["modified_at"],
                "ETag": quoted(part["etag"]),
                "Size": part["size"],
            }
            for part in found[:most]
        ]
        return documents.answer(
            "ListPartsResult",
            {
                "Bucket": call.bucket,
                "Key": call.key,
                "UploadId": upload["id"],
                "PartNumberMarker": after,
                "NextPartNumberMarker": parts[-1]["PartNumber"] if parts else after,
                "MaxParts": most,
                "IsTruncated": len(found) > most,
                "Part": parts,
            },
        )

    async def list_uploads(self, call: Call) -> web.Response:
        """A user's limit fits in one page."""
        spelt = quote if call.query.get("encoding-type") == "url" else str
        uploads = [
            {"Key": spelt(filepath), "UploadId": upload_id, "Initiated": created_at, "Owner": owner_of(call)}
            for upload_id, filepath, created_at in await self._uploads.of_user(call.user)
            if filepath.startswith(call.query.get("prefix", ""))
        ]
        return documents.answer(
            "ListMultipartUploadsResult",
            {
                "Bucket": call.bucket,
                "EncodingType": call.query.get("encoding-type"),
                "IsTruncated": False,
                "Upload": uploads,
            },
        )

    async def _find(self, call: Call) -> Record:
        return await self._uploads.find(call.query["uploadId"], call.user, call.path)


async def _answer_when_done(call: Call, joining: asyncio.Future[str]) -> web.StreamResponse:
    """If it takes long, the answer begins at once and has spaces until then, as S3's does. So no client gives up."""

    def result() -> tuple[str, documents.Fields]:
        etag = quoted(joining.result())
        return "CompleteMultipartUploadResult", {"Bucket": call.bucket, "Key": call.key, "ETag": etag}

    await asyncio.wait([joining], timeout=_SECONDS_BETWEEN_SIGNS_OF_LIFE)
    if joining.done():
        return documents.answer(*result())

    response = web.StreamResponse(headers={"Content-Type": "application/xml"})
    await response.prepare(call.request)
    with suppress(ConnectionError):
        await response.write(documents.DECLARATION)
        while not joining.done():
            await response.write(b" ")
            await asyncio.wait([joining], timeout=_SECONDS_BETWEEN_SIGNS_OF_LIFE)
        try:
            ending = documents.encode(*result())
        except Exception as error:
            ending = documents.encode("Error", documents.error_fields(as_s3_error(error)))
        await response.write_eof(ending)
    return response
