"""Putting a file's body into the archive, and taking it out again."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from uuid import UUID

import structlog

from ingest.splitting import Split
from sda_common.concurrency import in_thread
from sda_common.crypt4gh.header import OpenHeader
from sda_common.crypt4gh.keys import Keyring, public_key_of
from sda_common.database import files
from sda_common.database.claims import Claim, Claims
from sda_common.database.connection import Sql
from sda_common.database.files import File
from sda_common.errors import Failure, NodeProblem, Rejection, UploadProblem
from sda_common.messaging.messages import MAX_FILE_SIZE
from sda_common.states import State
from sda_common.storage.base import Changed, Chunks, Entry, Missing, NotAFile, Storage
from sda_common.storage.layout import body_key

log = structlog.get_logger()

_DROP_HEADER = "DELETE FROM headers WHERE file_id = $1"
_STORE_HEADER = "INSERT INTO headers (file_id, header, key_id, resealed) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"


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
                copy, contents = await in_thread(self._copy, claim)
            await claim.finish(lambda sql, file: _record(sql, file, copy, contents))
            log.info("archived", file_id=file_id, size=copy.size)

    async def discard(self, file_id: UUID) -> None:
        """Remove what is left of a file that will not be kept. The claim waits out a worker that is still writing."""

        async def forget(sql: Sql, file: File) -> None:
            if file.body_sha256:
                await sql.execute(_DROP_HEADER, file_id)
                await files.update(sql, file, body_size=None, body_sha256=None, body_seal=None)
                await files.note(sql, file_id, "body removed", None, None)

        async with self.claims.take(file_id, State.REJECTED, State.CANCELLED) as claim:
            await in_thread(self.bodies.delete, body_key(file_id))
            await claim.finish(forget)

    def _copy(self, claim: Claim) -> tuple[Split, OpenHeader]:
        file = claim.file

        def checked(body: Chunks) -> Chunks:
            """Raises instead of ending if the upload is not the announced one, so that nothing appears."""
            yield from body
            if file.encrypted.contradicts(split.checksums):
                raise Rejection(UploadProblem.CHECKSUM_MISMATCH)
            if not file.encrypted:
                _require_acceptable(self.inbox.stat(file.inbox_path), file)

        def replay(begin: int, end: int) -> Chunks:
            return upload.chunks(len(split.header.raw) + begin, len(split.header.raw) + end)

        with self.inbox.open(file.inbox_path) as upload:
            _require_acceptable(upload.entry, file)
            split = Split(claim.track(upload.chunks()), upload.entry.size, with_md5=bool(file.announced_md5))
            contents = self.keyring.open(split.header)
            with closing(split.body()) as body:
                self.bodies.write(body_key(file.id), split.body_size, checked(body), replay)
        return split, contents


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
        if file.repairs:  # the upload was good once, and it is the node that lost its copy
            if rejection.problem is UploadProblem.WRONG_KEY:
                raise Failure(NodeProblem.ARCHIVE_DAMAGED, "no key of ingest opens the upload any more") from rejection
            raise Failure(NodeProblem.UPLOAD_GONE, rejection.problem.code) from rejection
        raise


async def _record(sql: Sql, file: File, split: Split, contents: OpenHeader) -> None:
    # Once keys have been rotated, nothing is stored as it came: it may also be for a key that we no longer hold.
    current = await sql.fetchval("SELECT current_key()")
    header = contents.seal_for(public_key_of(current)) if current else split.header.raw
    await sql.execute(_STORE_HEADER, file.id, header, current or contents.key_id, bool(current))
    await files.move(
        sql,
        file,
        State.ARCHIVED,
        size=split.size,
        encrypted_sha256=split.checksums.sha256,
        body_size=split.body_size,
        body_sha256=split.body_sha256,
        body_seal=split.body_seal,
    )
