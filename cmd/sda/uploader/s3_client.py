"""The few S3 requests that `sda upload` makes. An SDK would take several times as long for each small file."""

import base64
import math
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic
from typing import cast
from urllib.parse import quote, unquote, urlsplit
from xml.etree import ElementTree

import urllib3
from tenacity import Retrying

from sda.uploader.client import connections, patiently, unreachable
from sda_common.errors import Outage, SdaError
from sda_common.s3 import signature
from sda_common.s3.access import REGION, S3Access
from sda_common.s3.checksums import CHECKSUMS
from sda_common.settings import is_private

PATIENCE_SECONDS = 600
"""How long an upload waits for a node that does not answer."""

_WORTH_REPEATING = {"RequestTimeout", "IncompleteBody", "BadDigest", "OperationAborted", "ServiceUnavailable"}
_OF_THE_LOGIN = {"ExpiredToken", "InvalidToken", "SignatureDoesNotMatch", "RequestTimeTooSkewed", "AccessDenied"}
_TRAILER = "x-amz-checksum-crc32"
_SENT_TOGETHER = 2**16

Chunks = Iterator[memoryview]


class S3Refusal(SdaError):
    def __init__(self, code: str, sentence: str) -> None:
        super().__init__(sentence)
        self.code = code
        self.is_of_every_file = code in _OF_THE_LOGIN


def crc_of(chunks: Chunks) -> str:
    """The ETag that a part with these bytes has."""
    crc = CHECKSUMS["crc32"]()
    for chunk in chunks:
        crc.update(chunk)
    return crc.digest().hex()


class S3Client:
    """A request that is worth repeating raises Outage."""

    def __init__(self, access: S3Access, tls: ssl.SSLContext | None, connection_count: int) -> None:
        if not is_private(access.url):
            raise SdaError(f"The node's inbox at {access.url} has no TLS.")
        self._access = access
        self._host = urlsplit(access.url).netloc
        self._connections = connections(access.url, tls, connection_count)
        self._last_stored = -math.inf

    def patiently(self) -> Retrying:
        """The node may make a file wait for the user's others. That is no outage as long as those arrive."""
        return patiently(PATIENCE_SECONDS, lambda: self._last_stored)

    def sizes(self, prefix: str) -> dict[str, int]:
        query, found = {"list-type": "2", "encoding-type": "url", "prefix": prefix}, dict[str, int]()
        while True:
            page = self._document("GET", "", query)
            found |= {unquote(_text(each, "Key")): int(_text(each, "Size")) for each in page.iterfind("{*}Contents")}
            if not (token := _text(page, "NextContinuationToken")):
                return found
            query["continuation-token"] = token

    def unfinished(self) -> list[str]:
        """The IDs of the uploads in parts."""
        uploads = self._document("GET", "", {"uploads": ""}).iterfind("{*}Upload")
        return [_text(each, "UploadId") for each in uploads]

    def parts(self, key: str, upload_id: str) -> dict[int, str]:
        """The ETags of those that have arrived."""
        query, found = {"uploadId": upload_id}, dict[int, str]()
        while True:
            page = self._document("GET", key, query)
            found |= {
                int(_text(each, "PartNumber")): _text(each, "ETag").strip('"') for each in page.iterfind("{*}Part")
            }
            if _text(page, "IsTruncated") != "true":
                return found
            query["part-number-marker"] = _text(page, "NextPartNumberMarker")

    def begin(self, key: str) -> str:
        return _text(self._document("POST", key, {"uploads": ""}), "UploadId")

    def put(self, key: str, query: Mapping[str, str], size: int, chunks: Chunks) -> str:
        """Send an object or a part, with its checksum after it. Returns the ETag."""
        start = b"%x\r\n" % size
        headers = {
            "content-encoding": "aws-chunked",
            "content-length": str(len(start) + size + len(_end_with(bytes(4)))),
            "x-amz-content-sha256": signature.UNSIGNED_CHUNKS,
            "x-amz-decoded-content-length": str(size),
            "x-amz-trailer": _TRAILER,
        }
        response = self._request("PUT", key, query, headers, _framed(start, chunks))
        self._last_stored = monotonic()
        return response.headers["ETag"].strip('"')

    def complete(self, key: str, upload_id: str, etags: Mapping[int, str]) -> None:
        parts = (f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>" for number, etag in etags.items())
        body = f"<CompleteMultipartUpload>{''.join(parts)}</CompleteMultipartUpload>"
        self._document("POST", key, {"uploadId": upload_id}, body)

    def abort(self, key: str, upload_id: str) -> None:
        self._request("DELETE", key, {"uploadId": upload_id}, {"x-amz-content-sha256": signature.sha256_of("")}, b"")

    def _document(self, method: str, key: str, query: Mapping[str, str], body: str = "") -> ElementTree.Element:
        response = self._request(method, key, query, {"x-amz-content-sha256": signature.sha256_of(body)}, body.encode())
        document = self._parsed(response)
        if document.tag == "Error":  # an answer that takes long has its status before its outcome is known
            raise _error_in(document, 500)
        return document

    def _request(
        self, method: str, key: str, query: Mapping[str, str], headers: dict[str, str], body: bytes | Iterator[bytes]
    ) -> urllib3.BaseHTTPResponse:
        access, time = self._access, datetime.now(UTC).strftime(signature.TIME_FORMAT)
        path = quote(f"/{access.bucket}/{key}")
        headers |= {"host": self._host, "x-amz-date": time, "x-amz-security-token": access.session_token}
        signed = {name: value for name, value in headers.items() if not name.startswith("content-")}
        signer = signature.Signer(access.secret_key, time, REGION)
        fields = {
            "Credential": f"{access.bucket}/{signer.scope}",
            "SignedHeaders": ";".join(sorted(signed)),
            "Signature": signer.of_request(method, path, query.items(), signed),
        }
        headers["authorization"] = f"{signature.ALGORITHM} {', '.join(map('='.join, fields.items()))}"
        url = f"{access.url}{path}?{signature.query_string(query.items())}".removesuffix("?")
        try:
            response = self._connections.urlopen(method, url, redirect=False, headers=headers, body=body)
        except urllib3.exceptions.HTTPError as error:
            raise unreachable(access.url, error) from error
        if response.status >= 300:
            raise _error_in(self._parsed(response), response.status)
        return response

    def _parsed(self, response: urllib3.BaseHTTPResponse) -> ElementTree.Element:
        if "xml" in response.headers.get("Content-Type", ""):
            with suppress(ElementTree.ParseError):
                return ElementTree.fromstring(response.data)
        complaint = f"{self._access.url} answered {response.status}, and not as an S3 inbox would."  # as a proxy does
        raise S3Refusal("NotS3", complaint) if 300 <= response.status < 500 else Outage(complaint)


def _framed(start: bytes, chunks: Chunks) -> Iterator[bytes]:
    """Small pieces go together, so that a small file takes one packet."""
    crc, waiting = CHECKSUMS["crc32"](), start
    for chunk in chunks:
        crc.update(chunk)
        if len(chunk) < _SENT_TOGETHER:
            waiting += chunk
        else:
            yield waiting
            yield cast(bytes, chunk)
            waiting = b""
    yield waiting + _end_with(crc.digest())


def _end_with(crc: bytes) -> bytes:
    return b"\r\n0\r\n%s:%s\r\n\r\n" % (_TRAILER.encode(), base64.b64encode(crc))


def _error_in(document: ElementTree.Element, status: int) -> SdaError:
    code, sentence = _text(document, "Code"), _text(document, "Message")
    return (
        Outage(sentence) if code in _WORTH_REPEATING else S3Refusal(code, sentence or f"The inbox answered {status}.")
    )


def _text(element: ElementTree.Element, name: str) -> str:
    return element.findtext(f"{{*}}{name}", "")
