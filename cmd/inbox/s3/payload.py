"""A request's body: taking it from the connection, decoding `aws-chunked`, and checking all that it promises."""

import asyncio
import base64
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from aiohttp import web
from prometheus_client import Counter

from inbox.s3.authentication import Signed
from inbox.s3.errors import S3Error
from sda_common.concurrency import result_of
from sda_common.s3.checksums import CHECKSUMS
from sda_common.s3.signature import SIGNED_CHUNKS, UNSIGNED, UNSIGNED_CHUNKS, is_same
from sda_common.storage.base import Chunks
from sda_common.storage.digests import passing

RECEIVED = Counter("sda_s3_received_bytes", "Bytes that the S3 inbox has received.")

READ_SIZE = 2**20
_LARGEST_BODY = 5 * 2**30
_LARGEST_DOCUMENT = 4 * 2**20
_LONGEST_LINE = 1024
_SECONDS_OF_SILENCE = 60
_PREFIX = "x-amz-checksum-"
_NOT_CHECKSUMS = {f"{_PREFIX}{word}" for word in ("algorithm", "mode", "type")}
_CHUNK_START = re.compile(r"([0-9a-fA-F]{1,16})(?:;chunk-signature=([0-9a-f]{64}))?")


class Payload:
    def __init__(self, request: web.BaseRequest, signed: Signed, *, is_document: bool = False) -> None:
        """A checksum in the headers of a request with a document is not the document's, but a whole file's."""
        self._request, self._signed, headers = request, signed, request.headers
        self._kind = headers.get("x-amz-content-sha256", "")
        self._is_chunked = self._kind in (UNSIGNED_CHUNKS, *SIGNED_CHUNKS)
        size = headers.get("x-amz-decoded-content-length" if self._is_chunked else "Content-Length", "")
        if not re.fullmatch("[0-9]{1,19}", size):
            raise S3Error("MissingContentLength", "The request has to say how long its body is.")
        self.size = int(size)
        if self.size > (_LARGEST_DOCUMENT if is_document else _LARGEST_BODY):
            raise S3Error("EntityTooLarge", "The request is too large. Upload a file of over 5 GiB in parts.")

        given = {name.lower(): value for name, value in headers.items()}
        given |= dict.fromkeys(given.get("x-amz-trailer", "").lower().replace(",", " ").split(), "")
        self.checksums = {name: given[name] for name in given.keys() - _NOT_CHECKSUMS if name.startswith(_PREFIX)}
        """What the client says, by the header. Those in the trailer are known once the body has been read."""
        if is_document:
            self.checksums.clear()
        for name in self.checksums:
            if name.removeprefix(_PREFIX) not in CHECKSUMS:
                raise S3Error("InvalidRequest", f"The node knows only the checksums {', '.join(CHECKSUMS)}.")
        kinds = [name.removeprefix(_PREFIX) for name in self.checksums]
        if "content-md5" in given:
            kinds.append("md5")
        if not self._is_chunked and self._kind != UNSIGNED:
            kinds.append("sha256")
        self._hashes = {kind: CHECKSUMS[kind]() for kind in kinds}
        self._receiving: asyncio.Task[Any] | None = None
        self._has_ended = False

    @property
    def etag(self) -> str:
        """The body's MD5, or another checksum if that is not computed."""
        kind = "md5" if "md5" in self._hashes else min(self.checksums).removeprefix(_PREFIX)
        return self._hashes[kind].digest().hex()

    def also_compute_md5(self) -> None:
        self._hashes.setdefault("md5", CHECKSUMS["md5"]())

    async def begin(self) -> None:
        """Take the first bytes, which for a small body are all of them."""
        if self._request.headers.get("Expect", "").lower() == "100-continue":
            await self._request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self._request.writer.output_size = 0  # or aiohttp would think that the answer has begun
        self._loop = asyncio.get_running_loop()
        self._first = await self._receive()

    async def end(self) -> None:
        """Stop reading ahead, so that aiohttp can read the rest of a refused body, and the client gets the answer."""
        self._has_ended = True
        if self._receiving and self._receiving.cancel():
            await asyncio.wait([self._receiving])

    def chunks(self, updates: Sequence[Callable[[memoryview], object]] = ()) -> Chunks:
        """For a thread. The last chunk comes only after every check, so that no storage keeps a body that fails one."""
        stream = _Stream(self._received())
        decoded = _gathered(self._decoded(stream)) if self._is_chunked else stream.take(self.size)
        last = None
        for chunk in passing(decoded, [*(each.update for each in self._hashes.values()), *updates]):
            if last is not None:
                yield last
            last = chunk
        self._check()
        RECEIVED.inc(self.size)
        if last is not None:
            yield last

    async def _receive(self) -> tuple[bytes, bool]:
        """Some bytes, and whether they are the last."""
        content, pieces, size = self._request.content, [], 0
        try:
            while size < READ_SIZE and not content.at_eof():
                async with asyncio.timeout(_SECONDS_OF_SILENCE):
                    pieces.append(await content.readany())
                size += len(pieces[-1])
        except TimeoutError:
            raise S3Error("RequestTimeout", "Nothing has arrived for a minute. Try again.") from None
        except (ConnectionError, web.RequestPayloadError):
            raise _incomplete() from None
        return b"".join(pieces), content.at_eof()

    async def _receive_ahead(self) -> tuple[bytes, bool]:
        self._receiving = asyncio.current_task()
        return (b"", True) if self._has_ended else await self._receive()

    def _received(self) -> Iterator[bytes]:
        data, is_last = self._first
        while not is_last:
            ahead = asyncio.run_coroutine_threadsafe(self._receive_ahead(), self._loop)
            try:
                yield data
                data, is_last = result_of(ahead)
            finally:
                ahead.cancel()
        yield data

    def _decoded(self, stream: "_Stream") -> Chunks:
        signature, left = self._signed.signature, self.size
        while True:
            start = _CHUNK_START.fullmatch(stream.line())
            if not start or (size := int(start[1], 16)) > left or (left and not size):
                raise _incomplete()
            left -= size
            if self._kind in SIGNED_CHUNKS:
                sha256 = hashlib.sha256()
                for piece in stream.take(size):
                    sha256.update(piece)
                    yield piece
                signature = _as_signed(self._signed.signer.of_chunk(signature, sha256.hexdigest()), start[2])
            else:
                yield from stream.take(size)
            if not size:
                return self._read_trailer(stream, signature)
            if stream.line():
                raise _incomplete()

    def _read_trailer(self, stream: "_Stream", signature: str) -> None:
        lines = [line.partition(":") for line in stream.rest().split()]
        trailer = {name.lower(): value for name, _, value in lines}
        given_signature = trailer.pop("x-amz-trailer-signature", None)
        if self._kind == SIGNED_CHUNKS[1]:
            text = "".join(f"{name}:{value}\n" for name, value in sorted(trailer.items()))
            _as_signed(self._signed.signer.of_trailer(signature, text), given_signature)
        self.checksums = {name: value or trailer.get(name, "") for name, value in self.checksums.items()}

    def _check(self) -> None:
        advice = "It was damaged on its way, or the file changed while it was sent. Send it again."
        if not self._is_chunked and self._kind != UNSIGNED and self._hashes["sha256"].digest().hex() != self._kind:
            raise S3Error("XAmzContentSHA256Mismatch", f"The body is not the one that was signed. {advice}")
        promised = [(name.removeprefix(_PREFIX), value) for name, value in self.checksums.items()]
        promised += [("md5", value) for value in self._request.headers.getall("Content-MD5", [])]
        for kind, value in promised:
            if base64.b64encode(self._hashes[kind].digest()).decode() != value:
                raise S3Error("BadDigest", f"The body does not have its {kind} checksum. {advice}")


class _Stream:
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._data = memoryview(b"")

    def take(self, size: int) -> Chunks:
        while size:
            if not self._data and not self._refill():
                raise _incomplete()
            piece, self._data = self._data[:size], self._data[size:]
            size -= len(piece)
            yield piece

    def line(self) -> str:
        while (end := bytes(self._data[:_LONGEST_LINE]).find(b"\r\n")) < 0:
            if len(self._data) >= _LONGEST_LINE or not self._refill():
                raise _incomplete()
        line, self._data = self._data[:end], self._data[end + 2 :]
        return str(line, "latin-1")

    def rest(self) -> str:
        while len(self._data) <= _LONGEST_LINE:
            if not self._refill():
                return str(self._data, "latin-1")
        raise _incomplete()

    def _refill(self) -> bool:
        if (piece := next(self._pieces, None)) is not None:
            self._data = memoryview(bytes(self._data) + piece)
        return piece is not None


def _gathered(pieces: Chunks) -> Chunks:
    """Some clients send chunks of a few KiB, and each of those would cost as much as a large one."""
    waiting = bytearray()
    for piece in pieces:
        if not waiting and len(piece) >= READ_SIZE // 4:
            yield piece
            continue
        waiting += piece
        if len(waiting) >= READ_SIZE // 4:
            yield memoryview(waiting).toreadonly()
            waiting = bytearray()
    if waiting:
        yield memoryview(waiting).toreadonly()


def _as_signed(signature: str, given: str | None) -> str:
    if not is_same(signature, given or ""):
        raise S3Error("SignatureDoesNotMatch", "A piece of the body is not the one that was signed. Send it again.")
    return signature


def _incomplete() -> S3Error:
    return S3Error("IncompleteBody", "The body is cut short, or is not encoded as the request says. Send it again.")
