"""The HTTP side: which request goes to which handler, and how an error is answered."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from aiohttp import web
from prometheus_client import Counter

from inbox.announcer import Announcer
from inbox.quota import Quotas
from inbox.s3 import documents
from inbox.s3.authentication import Authenticator
from inbox.s3.buckets import Buckets
from inbox.s3.calls import Call
from inbox.s3.descriptions import Descriptions
from inbox.s3.errors import S3Error, as_s3_error
from inbox.s3.intake import Intake
from inbox.s3.multipart_requests import Multipart
from inbox.s3.multipart_uploads import MultipartUploads
from inbox.s3.objects import Objects
from inbox.s3.payload import READ_SIZE
from inbox.s3.settings import S3InboxSettings
from sda_common.daemon.sockets import listen
from sda_common.errors import SettingError

REQUESTS = Counter("sda_s3_requests", "Requests to the S3 inbox, by S3's error code or `ok`.", ["outcome"])

Handler = Callable[[Call], Awaitable[web.StreamResponse]]

_LEAST_MIB = 128
_SECONDS_TO_NOTICE_A_NEW_CERTIFICATE = 600
_PARAMETERS = {
    *("prefix", "delimiter", "marker", "max-keys", "encoding-type", "list-type", "continuation-token", "start-after"),
    *("fetch-owner", "partNumber", "max-parts", "part-number-marker", "max-uploads", "key-marker", "upload-id-marker"),
    *("x-id", "max-buckets", "bucket-region"),
}
"""Any other name in a query says what the request is about, as `uploads` does."""
_UNSUPPORTED_HEADERS = (
    "If-Match",
    "If-None-Match",
    "x-amz-server-side-encryption-customer-key",
    "x-amz-write-offset-bytes",
)


class S3Server:
    def __init__(
        self,
        settings: S3InboxSettings,
        announcer: Announcer,
        in_parts: MultipartUploads,
        quotas: Quotas,
        memory_mib: int,
        environment: Mapping[str, str],
    ) -> None:
        """`memory_mib` is what the bodies that are on their way may take together."""
        inbox = announcer.inbox
        if announcer.layout.style == "sda":  # in which two users can have one folder
            raise SettingError(settings.variable("url"), "the S3 inbox needs the layout localega or sda-sftp")
        self._settings, self._layout = settings, announcer.layout
        self._socket = listen(settings)
        self._authenticator = Authenticator(announcer.database, announcer.layout, environment)
        self._running = 0
        self._is_draining = False

        intake = Intake(quotas, max(memory_mib, _LEAST_MIB))
        self.descriptions = Descriptions(announcer.database)
        buckets, objects = Buckets(inbox, self.descriptions), Objects(announcer, intake, self.descriptions)
        multipart = Multipart(in_parts, intake)
        self._announcements = objects.announcements
        self._handlers: dict[str, Handler] = {
            "GET /": buckets.list_all,
            "HEAD /BUCKET": buckets.confirm,
            "PUT /BUCKET": buckets.confirm,
            "GET /BUCKET": buckets.list_objects,
            "GET /BUCKET?location": buckets.location,
            "GET /BUCKET?uploads": multipart.list_uploads,
            "POST /BUCKET?delete": objects.remove_many,
            "PUT /BUCKET/KEY": objects.put,
            "HEAD /BUCKET/KEY": objects.head,
            "GET /BUCKET/KEY": objects.get,
            "DELETE /BUCKET/KEY": objects.remove,
            "POST /BUCKET/KEY?uploads": multipart.create,
            "PUT /BUCKET/KEY?uploadId": multipart.put_part,
            "GET /BUCKET/KEY?uploadId": multipart.list_parts,
            "POST /BUCKET/KEY?uploadId": multipart.complete,
            "DELETE /BUCKET/KEY?uploadId": multipart.abort,
        }

    async def run(self) -> None:
        server = web.Server(
            self._answer,
            handler_cancellation=True,
            access_log=None,
            logger=logging.Logger("silent", logging.CRITICAL),  # aiohttp's would quote a malformed request
            auto_decompress=False,
            read_bufsize=READ_SIZE // 2,
            max_line_size=2**14,
            max_field_size=2**15,
        )
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        tls = self._settings.tls_context()
        try:
            await web.SockSite(runner, self._socket, ssl_context=tls).start()
            while True:
                await asyncio.sleep(_SECONDS_TO_NOTICE_A_NEW_CERTIFICATE)
                if tls and self._settings.tls_cert:
                    with suppress(SettingError, OSError):  # it is being replaced just now
                        self._settings.tls_context()  # a load that fails halfway would spoil the context in use
                        tls.load_cert_chain(self._settings.tls_cert, self._settings.tls_key, password="")
        finally:
            await runner.cleanup()

    async def drain(self) -> None:
        """Let the requests that have begun end. Clients repeat any later one, with another replica."""
        self._is_draining = True
        while self._running:
            await asyncio.sleep(0.05)
        await self._announcements.until_done()
        await self.descriptions.save()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.raw_path == "/health" or (request.method, request.raw_path) == ("HEAD", "/"):
            return web.Response()
        self._running += 1
        try:
            if self._is_draining:
                raise S3Error("ServiceUnavailable", "The node is restarting. Try again.")
            call = Call.of(request, await self._authenticator.check(request), self._layout)
            response = await self._handler_of(call)(call)
            REQUESTS.labels("ok").inc()
        except Exception as error:
            refusal = as_s3_error(error)
            response = documents.answer("Error", documents.error_fields(refusal))
            response.set_status(refusal.status)
            REQUESTS.labels(refusal.code).inc()
        finally:
            self._running -= 1
        if self._is_draining or request.can_read_body:  # a client may never send the rest of a body that was refused
            response.force_close()
        return response

    def _handler_of(self, call: Call) -> Handler:
        method, headers = call.request.method, call.request.headers
        target = "/BUCKET/KEY" if call.key else "/BUCKET" if call.bucket else "/"
        route = "?".join([f"{method} {target}", *sorted(call.query.keys() - _PARAMETERS)])
        if route not in self._handlers:
            raise S3Error("NotImplemented", "The inbox can only take, list and remove files.")
        for name in _UNSUPPORTED_HEADERS:
            if name in headers and method != "HEAD":
                raise S3Error("NotImplemented", f"The inbox does not take the header {name}. Send the file without it.")
        return self._handlers[route]
