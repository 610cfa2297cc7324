"""Sending one local file, whole or in parts, and going on with one that was begun."""

import hashlib
import hmac
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, BinaryIO

from sda.uploader.encryption import READ_SIZE, AsItIs, Encryption, SourceChanged, reads
from sda.uploader.history import History, Sent
from sda.uploader.local_files import LocalFile, stamp_of
from sda.uploader.s3_client import Chunks, S3Client, S3Refusal, crc_of
from sda_common.concurrency import HelperThread
from sda_common.crypt4gh.segments import PLAIN_SEGMENT_SIZE
from sda_common.errors import SdaError
from sda_common.s3.checksums import CHECKSUMS
from sda_common.s3.signature import sha256_of

PART_SIZE = 1024 * PLAIN_SEGMENT_SIZE
"""Encrypted or not, this is a whole number of disk blocks."""
_MOST_PARTS = 10_000
_BLOCK = 4096


@dataclass(frozen=True)
class Destination:
    s3: S3Client
    history: History
    recipient: bytes
    unfinished: dict[str, str]
    """The IDs of the user's uploads in parts, by their SHA-256."""

    def upload_id_of(self, sent: Sent | None) -> str | None:
        return self.unfinished.get(sent.upload_id_sha256 or "") if sent else None


def plain_crc_of(file: LocalFile) -> bytes:
    """It tells whether a file that has been touched or copied has changed too."""
    crc = CHECKSUMS["crc64nvme"]()
    with open(file.path, "rb") as opened:
        for data in reads(opened, 0, file.size):
            crc.update(data)
    return crc.digest()


class Transfer:
    def __init__(self, to: Destination, file: LocalFile, opened: BinaryIO, count: Callable[[int], None]) -> None:
        """`count` is told of the file's bytes as they are done."""
        self._to, self._file, self._opened, self._count = to, file, opened, count
        self._sent = Sent(file.filepath, file.stamp, file.size, to.recipient)
        self._form = AsItIs()
        self._done = _Checksums()
        """Of the parts that the node has."""

    def run(self) -> Sent:
        upload_id = self._resumable_upload()
        if self._file.size <= PART_SIZE:
            self._form = AsItIs() if self._file.is_encrypted else Encryption(self._to.recipient)
            self._to.s3.patiently()(self._send, {}, 0, self._file.size)
            return self._sent
        try:
            self._send_in_parts(upload_id)
        except S3Refusal as refusal:
            # The node may have joined the parts without having been able to say so. The proof will tell.
            if not (refusal.code == "NoSuchUpload" and self._sent.sha256):
                raise
        return self._sent

    def _resumable_upload(self) -> str | None:
        """An earlier one that cannot be taken up is aborted, so that it does not count towards the quota."""
        earlier = self._to.history.get(self._file.filepath)
        if not (earlier and (upload_id := self._to.upload_id_of(earlier))):
            return None
        fits = earlier.recipient == self._to.recipient and bool(earlier.header) != self._file.is_encrypted
        if fits and earlier.plain_size == self._file.size:
            unread = replace(earlier, stamp=self._file.stamp, size=None, sha256=None, plain_crc=None)
            self._sent = earlier if earlier.stamp == self._file.stamp else unread
            return upload_id
        with suppress(S3Refusal):
            self._to.s3.patiently()(self._to.s3.abort, self._file.filepath, upload_id)
        return None

    def _send_in_parts(self, upload_id: str | None) -> None:
        s3, key, repeating = self._to.s3, self._file.filepath, self._to.s3.patiently()
        arrived = repeating(s3.parts, key, upload_id) if upload_id else {}
        upload_id = upload_id or repeating(s3.begin, key)
        seed = self._sent.seed or os.urandom(32)
        if not self._file.is_encrypted:
            secret = hmac.digest(seed, upload_id.encode(), "sha256")
            self._form = Encryption(self._to.recipient, secret, self._sent.header)
        self._note(upload_id_sha256=sha256_of(upload_id), seed=seed, header=self._form.header)

        etags = {}
        for number, (begin, end) in enumerate(pairwise(self._ends_of_parts()), 1):
            if number in arrived and self._is_the_same(arrived[number], begin, end):
                etags[number] = arrived[number]
            else:
                etags[number] = repeating(self._send, {"uploadId": upload_id, "partNumber": str(number)}, begin, end)
        repeating(s3.complete, key, upload_id, etags)

    def _ends_of_parts(self) -> list[int]:
        """The node need not copy parts that begin at whole blocks. So the first is shorter, for the header's sake."""
        size = self._file.size
        part_size = -(-size // ((_MOST_PARTS - 1) * PART_SIZE)) * PART_SIZE
        candidates = range(part_size, 0, -PLAIN_SEGMENT_SIZE)
        first = next(end for end in candidates if self._form.size_of(0, end) % _BLOCK == 0)
        return [0, *range(first, size, part_size), size]

    def _send(self, query: dict[str, str], begin: int, end: int) -> str:
        with self._attempt() as checksums:
            size, chunks = self._form.size_of(begin, end), self._chunks(checksums, begin, end)
            return self._to.s3.put(self._file.filepath, query, size, chunks)

    def _is_the_same(self, etag: str, begin: int, end: int) -> bool:
        """A part that has arrived is made again here, both to compare it and for the whole file's checksum."""
        with suppress(_Differs), self._attempt() as checksums:
            if crc_of(self._chunks(checksums, begin, end)) != etag:
                raise _Differs
            return True
        return False

    @contextmanager
    def _attempt(self) -> Iterator["_Checksums"]:
        """Checksums and progress go on from the last part, and fall back to there if this one fails."""
        checksums = self._done.copy()
        try:
            yield checksums
        except Exception:
            self._count(self._done.plain_size - checksums.plain_size)
            raise
        self._done = checksums

    def _chunks(self, checksums: "_Checksums", begin: int, end: int) -> Chunks:
        with HelperThread(checksums.sha256.update) as hashing:
            for chunk in self._form.chunks(self._plaintext(checksums, begin, end), begin):
                # A thread is not worth starting for a small file.
                (hashing.put if self._file.size > READ_SIZE else checksums.sha256.update)(chunk)
                yield chunk
        if end == self._file.size:  # this is written down before the node can have the end of the file
            if stamp_of(os.fstat(self._opened.fileno())) != self._file.stamp:
                raise SourceChanged
            size, crc = self._form.size_of(0, end), checksums.plain_crc.digest()
            self._note(size=size, sha256=checksums.sha256.hexdigest(), plain_crc=crc)

    def _plaintext(self, checksums: "_Checksums", begin: int, end: int) -> Iterator[bytes]:
        try:
            for data in reads(self._opened, begin, end):
                checksums.plain_crc.update(data)
                checksums.plain_size += len(data)
                self._count(len(data))
                yield data
        except OSError as error:  # which would pass for a broken connection
            raise SdaError(f"It cannot be read: {error.strerror}.") from error

    def _note(self, **facts: Any) -> None:
        self._sent = replace(self._sent, **facts)
        self._to.history.put(self._sent)


class _Differs(Exception):
    pass


class _Checksums:
    def __init__(self) -> None:
        self.sha256 = hashlib.sha256()
        self.plain_crc = CHECKSUMS["crc64nvme"]()
        self.plain_size = 0

    def copy(self) -> "_Checksums":
        other = copy(self)
        other.sha256, other.plain_crc = self.sha256.copy(), copy(self.plain_crc)
        return other
