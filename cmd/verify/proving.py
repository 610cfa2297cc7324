"""Decrypting a file's body from the archive, and telling whose fault it is if that fails."""

from collections.abc import Callable
from dataclasses import dataclass

from sda_common.concurrency import in_thread
from sda_common.crypt4gh.header import OpenHeader
from sda_common.crypt4gh.keys import Keyring
from sda_common.database import files
from sda_common.database.claims import Claim
from sda_common.database.connection import Database
from sda_common.errors import Rejection, UploadProblem
from sda_common.findings import Finding
from sda_common.storage import copies
from sda_common.storage.base import Chunks, Storage
from sda_common.storage.copies import Damage
from sda_common.storage.digests import drain
from verify.checksums import READ_SIZE, Plaintext, checksum
from verify.decrypting import BadSegment
from verify.inspecting import Inspection


@dataclass(frozen=True)
class Prover:
    database: Database
    archive: Storage
    keyring: Keyring

    async def prove(
        self, claim: Claim, inspect: Callable[[], Inspection] = Inspection
    ) -> tuple[Plaintext, list[Finding]]:
        """Raises Damage if the archive is at fault, and Rejection if the upload was."""
        header = await self.database.run(lambda sql: files.header_of(sql, claim.file))
        return await in_thread(self._prove, claim, header or b"", inspect)

    def _prove(self, claim: Claim, stored: bytes, inspect: Callable[[], Inspection]) -> tuple[Plaintext, list[Finding]]:
        file, header = claim.file, self.keyring.open_stored(stored)
        with copies.opened(self.archive, file.body) as body:
            try:
                chunks = claim.track(copies.readable(body.chunks(size=READ_SIZE)))
                plaintext = checksum(chunks, header, (inspection := inspect()).feed)
            except BadSegment:
                proven = copies.proven(claim.track(body.chunks()), file.body)
                plaintext = _look_closer(proven, header, inspection := inspect())
        if plaintext.seal != file.body_seal:
            raise Damage("its segments are not the same")
        return plaintext, inspection.end()


def _look_closer(proven_body: Chunks, header: OpenHeader, inspection: Inspection) -> Plaintext:
    """Decrypt again, with the body's SHA-256: only bytes that are provably the uploader's may be blamed on them."""
    try:
        return checksum(proven_body, header, inspection.feed)
    except BadSegment as segment:
        drain(proven_body)
        raise Rejection(UploadProblem.SEGMENT_DAMAGED, str(segment)) from segment
