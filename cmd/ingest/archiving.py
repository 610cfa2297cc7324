"""Putting a file's body into the archive."""

from contextlib import closing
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
from sda_common.database.keys import PublishedKeys
from sda_common.errors import Failure, Fault, NodeProblem, Rejection, UploadProblem
from sda_common.messaging.messages import MAX_FILE_SIZE
from sda_common.preservation import copies
from sda_common.preservation.copies import Copy
from sda_common.preservation.storages import Storages
from sda_common.states import State
from sda_common.storage.base import Changed, Chunks, Entry, Missing, NotAFile

log = structlog.get_logger()

# These say that the path no longer holds what was submitted, which is also how it looks once the node has cleared it.
_UPLOAD_IS_GONE = (
    UploadProblem.NOT_FOUND,
    UploadProblem.NOT_A_FILE,
    UploadProblem.CHANGED,
    UploadProblem.CHECKSUM_MISMATCH,
)

_STORE_HEADER = "INSERT INTO headers (file_id, header, key_id, resealed) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"


@dataclass(frozen=True)
class Archiver:
    claims: Claims
    storages: Storages
    keyring: Keyring
    keys: PublishedKeys

    async def archive(self, file_id: UUID) -> None:
        """Store a submitted upload's header in the database and its body in the archive, and ask for a verification."""
        async with (
            self.claims.take(file_id, State.SUBMITTED) as claim,
            copies.attempt(self.storages.database, claim, "archive") as copy,
        ):
            try:
                split, contents = await in_thread(self._copy, claim, copy)
            except (Rejection, Missing, Changed) as error:
                raise await self._whose_fault(claim.file, _as_rejection(error)) from error
            await claim.finish(lambda sql, file: _record(sql, file, copy, split, contents))
            log.info("archived", file_id=file_id, size=split.size)

    async def _whose_fault(self, file: File, rejection: Rejection) -> Fault:
        """The uploader is blamed only when nothing on the node's side explains the trouble."""
        if rejection.problem is UploadProblem.WRONG_KEY:
            await self.keys.require_all()
        if rejection.problem in _UPLOAD_IS_GONE:
            await self.storages.require_current_database("inbox", "archive")
            if rejection.problem is UploadProblem.NOT_FOUND and await copies.unrecorded(
                self.storages, "archive", file.id
            ):
                return Failure(NodeProblem.HEADER_LOST)
        if not file.repairs:
            return rejection
        # The upload was good once, and it is the node that has lost its copy.
        if rejection.problem is UploadProblem.WRONG_KEY:
            return Failure(NodeProblem.ARCHIVE_DAMAGED, "no key of ingest opens the upload any more")
        return Failure(NodeProblem.UPLOAD_GONE, rejection.problem.code)

    def _copy(self, claim: Claim, copy: Copy) -> tuple[Split, OpenHeader]:
        file, inbox = claim.file, self.storages["inbox"]

        def checked(body: Chunks) -> Chunks:
            """Raises instead of ending if the upload is not the announced one, so that nothing appears."""
            yield from body
            if file.encrypted.contradicts(split.checksums):
                raise Rejection(UploadProblem.CHECKSUM_MISMATCH)
            if not file.encrypted:
                _require_acceptable(inbox.stat(file.inbox_path), file)

        def replay(begin: int, end: int) -> Chunks:
            return upload.chunks(len(split.header.raw) + begin, len(split.header.raw) + end)

        with inbox.open(file.inbox_path) as upload:
            _require_acceptable(upload.entry, file)
            split = Split(claim.track(upload.chunks()), upload.entry.size, with_md5=bool(file.announced_md5))
            contents = self.keyring.open(split.header)
            with closing(split.body()) as body:
                self.storages[copy.storage].write(copy.key, split.body_size, checked(body), replay)
        return split, contents


def _require_acceptable(upload: Entry, file: File) -> None:
    if upload.size > MAX_FILE_SIZE:
        raise Rejection(UploadProblem.TOO_LARGE)
    # With no checksum to go by, only the version shows that these are the bytes that were submitted.
    if not file.encrypted and file.inbox_version not in (None, upload.version):
        raise Rejection(UploadProblem.CHANGED)


def _as_rejection(error: Rejection | Missing | Changed) -> Rejection:
    match error:
        case NotAFile():
            return Rejection(UploadProblem.NOT_A_FILE)
        case Missing():
            return Rejection(UploadProblem.NOT_FOUND)
        case Changed():
            return Rejection(UploadProblem.CHANGED)
    return error


async def _record(sql: Sql, file: File, copy: Copy, split: Split, contents: OpenHeader) -> None:
    await copies.finish(sql, copy)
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
