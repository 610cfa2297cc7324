"""An S3 bucket: whether it is there, and how to make a request to it.

s3fs only builds the client. Its file layer commits half-written objects and reads keys as patterns.
"""

import asyncio
import base64
import errno
import hashlib
import os
import secrets
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import aiohttp
from botocore import exceptions as sdk
from s3fs import S3FileSystem
from tenacity import (
    AsyncRetrying,
    retry_base,
    retry_if_exception,
    retry_if_exception_type,
    stop_after_attempt,
    stop_after_delay,
    wait_exponential,
)
from tenacity.stop import stop_base

from sda_common.concurrency import in_thread, run_aside
from sda_common.errors import Misconfigured, Outage
from sda_common.storage.base import IDENTITY, OWN_FOLDER, Changed, Missing, Taken, require_identity
from sda_common.storage.settings import StorageSettings

T = TypeVar("T")

_PATIENCE_SECONDS = 300
_MOST_REPEATS = 5
_UNREACHABLE = (sdk.ConnectionError, sdk.HTTPClientError, sdk.IncompleteReadError, aiohttp.ClientError, OSError)
_FULL = 507
_OF_THE_SERVER = {429, 502, 503, 504, _FULL}
_WRITES = {"put_object", "create_multipart_upload", "upload_part", "complete_multipart_upload"}
_NAME_TOO_LONG = {"KeyTooLongError", "XMinioInvalidObjectName"}
_PROBE = f"{OWN_FOLDER}/probe"


class Bucket:
    def __init__(self, settings: StorageSettings) -> None:
        self.name, _, prefix = settings.location.removeprefix("s3://").rstrip("/").partition("/")
        self.prefix = f"{prefix}/" if prefix else ""
        self.server = settings.s3_endpoint, settings.s3_region
        self.identity: str | None = None
        """What the bucket must carry under its prefix to count as there. None for a partner's bucket."""
        self._found_identity: str | None = None
        self._settings = settings
        self._client: Any = None
        self._refuses_writes = False
        self.needs_checksums = False
        """Whether it has refused a write that had none, as a bucket with Object Lock does."""
        self._filesystem = S3FileSystem(
            asynchronous=True,
            skip_instance_cache=True,
            endpoint_url=settings.s3_endpoint and str(settings.s3_endpoint),
            key=settings.s3_access_key and settings.s3_access_key.get_secret_value(),
            secret=settings.s3_secret_key and settings.s3_secret_key.get_secret_value(),
            client_kwargs={"region_name": settings.s3_region, "verify": settings.tls_ca and str(settings.tls_ca)},
            config_kwargs={
                "client_cert": settings.tls_cert
                and (str(settings.tls_cert), str(settings.tls_key or settings.tls_cert)),
                "connect_timeout": 10,
                "read_timeout": 120,
                "max_pool_connections": 128,
                "retries": {"total_max_attempts": 1},
                # Ceph refuses the SDK's default checksums, and a streamed part cannot be signed ahead.
                # Nothing rests on either: verify reads every body back.
                "request_checksum_calculation": "when_required",
                "response_checksum_validation": "when_required",
                "s3": {"payload_signing_enabled": False},
            },
        )

    async def check(self) -> None:
        if self.identity is None:
            return await self._check_access()
        self._found_identity = await self.read_mark(IDENTITY)
        require_identity(self._settings.location, self.identity, self._found_identity)

    async def read_mark(self, name: str) -> str | None:
        try:
            key = f"{self.prefix}{OWN_FOLDER}/{name}"
            mark = await persistently(lambda: self._send("get_object", Key=key, Range="bytes=0-1023"))
        except (sdk.ClientError, sdk.ParamValidationError, sdk.NoCredentialsError) as error:
            await self._check_access()
            if isinstance(error, sdk.ClientError) and status_of(error) == 404:
                return None
            raise Outage(f"s3://{self.name}: {error}") from error
        return bytes(mark["Body"]).decode(errors="replace").strip()

    async def _check_access(self) -> None:
        try:
            await persistently(lambda: self._send("list_objects_v2", Prefix=self.prefix, MaxKeys=1))
        except sdk.ClientError as error:
            setting = {403: "s3_access_key", 404: "location"}.get(status_of(error))
            if setting:
                raise Misconfigured(self._settings.variable(setting), str(error)) from error
            raise Outage(f"s3://{self.name}: {error}") from error
        except sdk.ParamValidationError as error:
            raise Misconfigured(self._settings.variable("location"), "is not a valid bucket name") from error
        except sdk.NoCredentialsError as error:
            raise Misconfigured(self._settings.variable("s3_access_key"), "is not set") from error

    async def check_writing(self) -> None:
        """Writes nothing unless a write has been refused."""
        if self._refuses_writes:
            await self.request("put_object", _PROBE, Body=b"probe")
            await self.request("delete_object", _PROBE)
            self._refuses_writes = False

    async def request(self, operation: str, key: str | None = None, **parameters: Any) -> Any:
        """Make a request, and repeat it if the server has stumbled over it."""
        try:
            return await self.request_once(operation, key, **parameters)  # the retrying machinery is slow
        except sdk.ClientError as error:
            if not is_worth_repeating(error):
                raise
        try:
            return await persistently(lambda: self.request_once(operation, key, **parameters))
        except sdk.ClientError as error:
            if operation == "get_object" and status_of(error) == 500:
                await self.check()  # if the bucket is well, this object is like a file on a bad sector
                raise OSError(errno.EIO, "the server answers every request for it with an internal error") from error
            raise

    async def request_once(self, operation: str, key: str | None = None, **parameters: Any) -> Any:
        """Tell an error of the whole bucket from an error of one object."""
        if self.identity not in (None, self._found_identity):
            await self.check()
        if key is not None:
            parameters["Key"] = self.prefix + key
        if operation == "put_object" and self.needs_checksums:
            parameters["ContentMD5"] = await in_thread(content_md5, [parameters["Body"]])
        try:
            return await self._send(operation, **parameters)
        except sdk.ClientError as error:
            self.needs_checksums |= _lacks_a_checksum(error)
            if not is_worth_repeating(error) and (meaning := await self._meaning_of(error, operation, key)):
                raise meaning from error
            raise

    async def _meaning_of(self, error: sdk.ClientError, operation: str, key: str | None) -> Exception | None:
        """The error that every kind of storage raises in this case, if there is one."""
        status, code = status_of(error), error.response["Error"].get("Code", "")
        if operation in _WRITES and (status == 403 or "Quota" in code):
            status = _FULL
        if status in _OF_THE_SERVER:
            self._refuses_writes |= status == _FULL
            return Outage(f"s3://{self.name}: {error}")
        if operation in _WRITES and code in _NAME_TOO_LONG:
            return OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        await self.check()
        if status == 412:
            return Taken(key) if operation in _WRITES else Changed(f"{key} changed while it was read")
        if code == "InvalidPart":  # a server that was killed can have lost a part which it had taken
            return Missing(f"a part of {key} does not exist")
        if status == 404 or (status == 400 and operation == "head_object"):  # 400: a name that it cannot hold
            return Missing(f"{key} does not exist")
        return None

    def close(self) -> None:
        if self._client:
            run_aside(self._client.close())

    async def _send(self, operation: str, **parameters: Any) -> Any:
        with self._reaching():
            self._client = self._client or await self._filesystem.set_session()
            response = await getattr(self._client, operation)(Bucket=self.name, **parameters)
            if "Body" in response:
                async with response["Body"] as body:
                    response["Body"] = await body.read()
            return response

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except sdk.SSLError as error:
            raise Misconfigured(self._settings.variable("tls_ca"), str(error)) from error
        except _UNREACHABLE as error:
            # The error's own text has the URL, and so an uploader's path.
            number = getattr(getattr(error, "kwargs", {}).get("error", error), "errno", None)
            detail = os.strerror(number) if number and number > 1 else type(error).__name__
            server = self._settings.s3_endpoint or "AWS"
            raise Outage(f"s3://{self.name} at {server}: {detail}") from error


class Attempt:
    """A label on a write. If a repeated request fails, it shows whether an earlier one had worked after all."""

    def __init__(self, bucket: Bucket, key: str, label: str | None = None) -> None:
        self.bucket, self.key, self._label = bucket, key, label or secrets.token_hex(8)
        self.metadata = {"sda-attempt": self._label}

    async def has_worked(self) -> bool:
        with suppress(Missing):
            return self.has_made(await self.bucket.request("head_object", self.key))
        return False

    def has_made(self, head: Any) -> bool:
        return self._label in head["Metadata"].values()


def status_of(error: sdk.ClientError) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])


def is_worth_repeating(error: BaseException) -> bool:
    """The SDK gives the status 500 to an error that comes inside an answer of 200."""
    if not isinstance(error, sdk.ClientError):
        return False
    code = error.response["Error"].get("Code")
    return status_of(error) in (408, 500) or code in ("RequestTimeout", "BadDigest") or _lacks_a_checksum(error)


def _lacks_a_checksum(error: sdk.ClientError) -> bool:
    return status_of(error) == 400 and "content-md5" in str(error).lower()


def content_md5(pieces: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    for piece in pieces:
        digest.update(piece)
    return base64.b64encode(digest.digest()).decode()


async def persistently(request: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request a few times. An error that stays is of that object, and not an outage."""
    return await _repeated(request, retry_if_exception(is_worth_repeating), stop_after_attempt(_MOST_REPEATS))


async def patiently(request: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request through a short outage, which must not cost hours of copying."""
    return await _repeated(request, retry_if_exception_type(Outage), stop_after_delay(_PATIENCE_SECONDS))


async def _repeated(request: Callable[[], Awaitable[T]], retry: retry_base, stop: stop_base) -> T:
    async def attempt() -> T:
        return await request()

    wait = wait_exponential(multiplier=0.2, max=5)
    return await AsyncRetrying(retry=retry, wait=wait, stop=stop, sleep=asyncio.sleep, reraise=True)(attempt)
