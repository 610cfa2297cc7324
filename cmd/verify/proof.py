"""Decrypting a file's body from the archive, and telling whose fault it is if that fails."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from sda_common.concurrency import in_thread
from sda_common.crypt4gh.header import OpenHeader
from sda_common.crypt4gh.keys import Keyring
from sda_common.database.keys import PublishedKeys
from sda_common.errors import BadUpload, NodeFault, UploadProblem
from sda_common.files import records
from sda_common.findings import Finding
from sda_common.preservation import copies
from sda_common.preservation.storages import Storages
from sda_common.storage import bodies
from sda_common.storage.base import Chunks
from sda_common.storage.bodies import Damage, Place
from sda_common.storage.digests import drain
from sda_common.worker.task import Task
from verify.checksums import Plaintext, checksum
from verify.decryptor import BadSegment
from verify.inspection import Inspection

Inspect = Callable[[], AbstractContextManager[Inspection]]


@dataclass(frozen=True)
class Prover:
    storages: Storages
    keyring: Keyring
    keys: PublishedKeys

    async def prove(
        self, task: Task, inspect: Inspect = lambda: nullcontext(Inspection())
    ) -> tuple[Plaintext, list[Finding]]:
        """Raises Damage if the archive is at fault, and BadUpload if the upload was."""
        header = await records.header_of(self.storages.database, task.file) or b""
        copy = await copies.archived(self.storages.database, task.file.id)
        try:
            proof = await in_thread(self._prove, task, copy.place_in(self.storages), header, inspect)
        except Damage as damage:
            await copies.record_damage(self.storages, copy, damage)
            raise
        except NodeFault:
            await self.keys.require_all()
            raise
        if not (copy.is_good and copy.checked_at):  # somebody has put a good body back, or this is its first reading
            await task.save(copies.finish(copy))
        return proof

    def _prove(self, task: Task, place: Place, stored: bytes, inspect: Inspect) -> tuple[Plaintext, list[Finding]]:
        file, header = task.file, self.keyring.open_stored(stored)
        with bodies.opened(place, file.body) as body:
            if file.is_unproven:  # it has no seal to go by
                return _look_closer(bodies.proven(task.track(body.chunks()), file.body), header, inspect)
            try:
                plaintext, findings = _decrypt(task.track(bodies.readable(body.chunks())), header, inspect)
            except BadSegment:
                plaintext, findings = _look_closer(bodies.proven(task.track(body.chunks()), file.body), header, inspect)
        if plaintext.seal != file.body_seal:
            raise Damage("its segments are not the same")
        return plaintext, findings


def _decrypt(body: Chunks, header: OpenHeader, inspect: Inspect) -> tuple[Plaintext, list[Finding]]:
    with inspect() as inspection:
        return checksum(body, header, inspection.feed), inspection.end()


def _look_closer(proven_body: Chunks, header: OpenHeader, inspect: Inspect) -> tuple[Plaintext, list[Finding]]:
    """Decrypt with the body's SHA-256: only bytes that are provably the uploader's may be blamed on them."""
    try:
        return _decrypt(proven_body, header, inspect)
    except BadSegment as segment:
        drain(proven_body)
        raise BadUpload(UploadProblem.SEGMENT_DAMAGED, str(segment)) from segment
