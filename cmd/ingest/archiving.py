"""Putting a file's body into the archive, and taking it out again."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from uuid import UUID

import structlog

from ingest.splitting import Digests, Hasher, split
from sda_common.crypt4gh.header import Header
from sda_common.crypt4gh.keys import Keyring
from sda_common.database import files, outbox
from sda_common.database.claims import Claim, Claims
from sda_common.database.connection import Sql
from sda_common.database.files import File
from sda_common.errors import Failure, NodeProblem, Rejection, UploadProblem
from sda_common.messaging.messages import Archived
from sda_common.states import State
from sda_common.storage.base import Changed, Chunks, Entry, Missing, NotAFile, Reader, Storage
from sda_common.storage.layout import body_key

log = structlog.get_logger()

MAX_FILE_SIZE = 5 * 2**40

_DROP_HEADER = "DELETE FROM headers WHERE file_id = $1"
_STORE_HEADER = "INSERT INTO headers (file_id, header) VALUES ($1, $2) ON CONFLICT DO NOTHING"


@dataclass(frozen=True)
class Archiver:
    claims: Claims
    inbox: Storage
    bodies: Storage
    keyring: Keyring

    async def archive(self, file_id: UUID) -> None:
        """Store a submitted upload's header in the database and its body in the archive, and ask for a verification."""
        async with self.claims.take(file_id, State.SUBMITTED) as claim:
            with _blaming_the_right_party(claim.file):
                async with self.inbox.open(claim.file.inbox_path) as upload:
                    _require_acceptable(upload.entry, claim.file)
                    header, body = await split(claim.track(upload.chunks()))
                    await asyncio.to_thread(self.keyring.open, header)
                    digests = await self._copy(claim, upload, header, body)
            await claim.finish(lambda sql: _record(sql, claim.file, upload.entry.size, header, digests))
            log.info("archived", file_id=file_id, size=upload.entry.size)

    async def discard(self, file_id: UUID) -> None:
        """Remove what is left of a file that will not be kept. The claim waits out a worker that is still writing."""

        async def forget(sql: Sql) -> None:
            if claim.file.body_sha256:
                await sql.execute(_DROP_HEADER, file_id)
                await files.update(sql, claim.file, body_size=None, body_sha256=None, body_seal=None)
                await files.note(sql, file_id, "body removed", None, None)

        async with self.claims.take(file_id, State.REJECTED, State.CANCELLED) as claim:
            await self.bodies.delete(body_key(file_id))
            await claim.finish(forget)

    async def _copy(self, claim: Claim, upload: Reader, header: Header, body: Chunks) -> Digests:
        file, skip = claim.file, len(header.raw)

        async def checked() -> Chunks:
            """Raises instead of ending if the upload is not the announced one, so that nothing appears."""
            async for chunk in body:
                await hasher.add(chunk)
                yield chunk
            await hasher.finish()
            if file.encrypted.contradicts(hasher.digests.upload):
                raise Rejection(UploadProblem.CHECKSUM_MISMATCH)
            if not file.encrypted:
                _require_acceptable(await self.inbox.stat(file.inbox_path), file)

        def replay(start: int, stop: int) -> Chunks:
            return upload.chunks(skip + start, skip + stop)

        with Hasher(header, with_md5=bool(file.announced_md5)) as hasher:
            await self.bodies.write(body_key(file.id), upload.entry.size - skip, checked(), replay)
        return hasher.digests


def _require_acceptable(upload: Entry, file: File) -> None:
    if upload.size > MAX_FILE_SIZE:
        raise Rejection(UploadProblem.TOO_LARGE)
    # With no checksum to go by, only the version shows that these are the bytes that were submitted.
    if not file.encrypted and file.inbox_version not in (None, upload.version):
        raise Rejection(UploadProblem.CHANGED)


@contextmanager
def _blaming_the_right_party(file: File) -> Iterator[None]:
    try:
        try:
            yield
        except NotAFile as error:
            raise Rejection(UploadProblem.NOT_A_FILE) from error
        except Missing as error:
            raise Rejection(UploadProblem.NOT_FOUND) from error
        except Changed as error:
            raise Rejection(UploadProblem.CHANGED) from error
    except Rejection as rejection:
        if file.encrypted_sha256:  # the upload was good once, and it is the node that lost its copy
            detail = f"it cannot be archived again from the inbox: {rejection.problem.code}"
            raise Failure(NodeProblem.ARCHIVE_DAMAGED, detail) from rejection
        raise


async def _record(sql: Sql, file: File, size: int, header: Header, digests: Digests) -> None:
    await sql.execute(_STORE_HEADER, file.id, header.raw)
    await files.move(
        sql,
        file,
        State.ARCHIVED,
        size=size,
        encrypted_sha256=digests.upload.sha256,
        body_size=size - len(header.raw),
        body_sha256=digests.body_sha256,
        body_seal=digests.body_seal,
    )
    await outbox.send(sql, Archived(file_id=file.id), file.correlation_id, file_id=file.id)
