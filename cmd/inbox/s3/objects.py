"""Requests about one whole object."""

from contextlib import suppress
from datetime import UTC, datetime
from email.utils import formatdate
from urllib.parse import unquote

from aiohttp import web

from inbox.announcer import Announcer
from inbox.background_announcer import BackgroundAnnouncer
from inbox.gate import Gate
from inbox.s3 import documents
from inbox.s3.calls import Call
from inbox.s3.descriptions import Description, Descriptions
from inbox.s3.errors import S3Error, as_s3_error
from inbox.s3.intake import Intake, through
from inbox.s3.payload import Payload
from sda_common.concurrency import in_thread
from sda_common.errors import BadUpload, UploadProblem
from sda_common.files.digests import UploadHasher
from sda_common.storage.base import Entry, Missing

_MOST_DELETES = 1000


def time_of(entry: Entry) -> datetime:
    return datetime.fromtimestamp(entry.modified, UTC)


def quoted(etag: str) -> str:
    return f'"{etag}"'


class Objects:
    def __init__(self, announcer: Announcer, intake: Intake, descriptions: Descriptions) -> None:
        self.announcements = BackgroundAnnouncer(announcer)
        self._inbox = announcer.inbox
        self._descriptions = descriptions
        self._intake = intake

    async def put(self, call: Call) -> web.Response:
        if "x-amz-copy-source" in call.request.headers:
            return await self._replace_metadata(call)
        payload, gate, hasher = Payload(call.request, call.signed), Gate(), UploadHasher()
        payload.also_compute_md5()
        if not payload.size and call.key.endswith("/"):  # this is how clients make a folder, which needs no making
            return web.Response(headers={"ETag": quoted(payload.etag)})
        if not payload.size:
            raise BadUpload(UploadProblem.EMPTY)

        path, metadata = call.path, call.metadata
        async with self._intake.taking(call.user, payload, self._inbox.buffer_mib):
            entry = await in_thread(
                self._inbox.write, path, payload.size, through(gate, payload.chunks(hasher.updates()))
            )
        if entry:
            self._descriptions.add(entry, payload.etag, metadata)
            if not gate.is_bundle:
                await self.announcements.begin(entry, hasher.digests())
        return web.Response(headers={"ETag": quoted(payload.etag), **payload.checksums})

    async def head(self, call: Call) -> web.Response:
        entry, description = await self._find(call)
        facts = {"Content-Length": str(entry.size), "Last-Modified": formatdate(entry.modified, usegmt=True)}
        return web.Response(headers={"ETag": quoted(description.etag), **facts, **description.metadata})

    async def get(self, call: Call) -> web.Response:
        raise S3Error("AccessDenied", "Files cannot be downloaded from the inbox.")

    async def remove(self, call: Call) -> web.Response:
        await self._remove(call, call.key)
        return web.Response(status=204)

    async def remove_many(self, call: Call) -> web.Response:
        keys = [item.get("Key", "") for item in await self._intake.items_in_document(call, "Object")]
        if len(keys) > _MOST_DELETES:
            raise S3Error("MalformedXML", f"One request can remove at most {_MOST_DELETES:,} files.")
        removed, failed = [], []
        for key in keys:
            try:
                await self._remove(call, key)
                removed.append({"Key": key})
            except Exception as error:
                failed.append({"Key": key, **documents.error_fields(as_s3_error(error))})
        return documents.answer("DeleteResult", {"Deleted": removed, "Error": failed})

    async def _remove(self, call: Call, key: str) -> None:
        """The watcher tells Central EGA."""
        with suppress(IsADirectoryError):
            if not key.endswith("/"):
                await in_thread(self._inbox.delete, call.path_of(key))

    async def _replace_metadata(self, call: Call) -> web.Response:
        """rclone copies an object onto itself to correct its time."""
        source = unquote(call.request.headers["x-amz-copy-source"], errors="surrogateescape").removeprefix("/")
        if source != f"{call.bucket}/{call.key}":
            raise S3Error(
                "NotImplemented", "Files cannot be copied or renamed in the inbox. Upload it under its new name."
            )
        entry, description = await self._find(call)
        self._descriptions.add(entry, description.etag, call.metadata)
        return documents.answer("CopyObjectResult", {"ETag": quoted(description.etag), "LastModified": time_of(entry)})

    async def _find(self, call: Call) -> tuple[Entry, Description]:
        with suppress(Missing):
            if not call.key.endswith("/"):
                entry = await in_thread(self._inbox.stat, call.path)
                return entry, (await self._descriptions.of([entry]))[0]
        raise S3Error("NoSuchKey", "Your inbox has no such file.")
