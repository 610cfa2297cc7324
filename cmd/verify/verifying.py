import hashlib
from dataclasses import dataclass

import structlog

from sda_common.concurrency import in_thread
from sda_common.crypt4gh.header import Header, OpenHeader
from sda_common.crypt4gh.keys import Keyring
from sda_common.database import files
from sda_common.database.claims import Claim, Claims
from sda_common.database.connection import Database, Sql
from sda_common.database.files import File
from sda_common.errors import Failure, NodeProblem, Rejection, SdaError, UploadProblem
from sda_common.messaging.envelope import Envelope
from sda_common.messaging.messages import Archived
from sda_common.states import State
from sda_common.storage.base import Chunks, Missing, Storage
from sda_common.storage.layout import body_key
from verify.checksums import READ_SIZE, Plaintext, checksum
from verify.decrypting import BadSegment

log = structlog.get_logger()

MAX_REPAIRS = 3


class _Damaged(SdaError):
    """The archive does not hold what ingest wrote."""


@dataclass(frozen=True)
class Verifier:
    database: Database
    claims: Claims
    archive: Storage
    keyring: Keyring

    async def verify(self, message: Archived, _: Envelope) -> None:
        """Prove that an archived body decrypts, and ask for its accession ID."""
        async with self.claims.take(message.file_id, State.ARCHIVED) as claim:
            header = await self.database.run(lambda sql: files.header_of(sql, claim.file))
            try:
                plaintext = await in_thread(self._prove, claim, header or b"")
            except (_Damaged, Missing) as error:
                damage = Failure(NodeProblem.ARCHIVE_DAMAGED, str(error))
                await claim.finish(lambda sql, file: _archive_again(sql, file, damage))
                log.warning("archiving again", file_id=message.file_id, reason=str(damage))
            else:
                await claim.advance(
                    State.VERIFIED,
                    decrypted_size=plaintext.size,
                    decrypted_sha256=plaintext.sha256,
                    decrypted_md5=plaintext.md5,
                )
                log.info("verified", file_id=message.file_id, size=plaintext.size)

    def _open(self, stored_header: bytes) -> OpenHeader:
        try:
            return self.keyring.open(Header.parse(stored_header))
        except Rejection as rejection:  # ingest opened it, so the uploader is not to blame
            raise Failure(NodeProblem.KEY_MISSING) from rejection

    def _prove(self, claim: Claim, stored_header: bytes) -> Plaintext:
        file, header = claim.file, self._open(stored_header)
        with self.archive.open(body_key(file.id)) as body:
            if body.entry.size != file.body_size:
                raise _Damaged(f"it has {body.entry.size:,} bytes instead of {file.body_size:,}")
            try:
                plaintext = checksum(claim.track(body.chunks(size=READ_SIZE)), header)
            except BadSegment:
                plaintext = _look_closer(claim.track(body.chunks()), header, file)
        if plaintext.seal != file.body_seal:
            raise _Damaged("its segments are not the same")
        return plaintext


def _look_closer(body: Chunks, header: OpenHeader, file: File) -> Plaintext:
    """Decrypt again, with the body's SHA-256: only bytes that are provably the uploader's may be blamed on them."""
    sha256 = hashlib.sha256()

    def hashed() -> Chunks:
        for chunk in body:
            sha256.update(chunk)
            yield chunk

    chunks = hashed()
    try:
        return checksum(chunks, header)
    except BadSegment as segment:
        for _ in chunks:
            pass
        if sha256.hexdigest() != file.body_sha256:
            raise _Damaged(f"{segment} does not decrypt") from segment
        raise Rejection(UploadProblem.SEGMENT_DAMAGED, str(segment)) from segment


async def _archive_again(sql: Sql, file: File, damage: Failure) -> None:
    if file.repairs >= MAX_REPAIRS:
        raise damage
    await files.resubmit(sql, file, damage, repairs=file.repairs + 1)
