from dataclasses import dataclass

import structlog

from sda_common.database.claims import Claim, Claims
from sda_common.errors import Fault
from sda_common.messaging.envelope import Envelope
from sda_common.messaging.messages import Archived
from sda_common.states import Condition, State
from sda_common.storage.copies import Damage
from verify.proving import Prover

log = structlog.get_logger()


@dataclass(frozen=True)
class Verifier:
    claims: Claims
    prover: Prover

    async def verify(self, message: Archived, _: Envelope) -> None:
        """Prove that an archived body decrypts, and ask for its accession ID."""
        async with self.claims.take(message.file_id, State.ARCHIVED) as claim:
            try:
                plaintext = await self.prover.prove(claim)
            except Damage as damage:
                return await claim.archive_again(damage)
            await claim.advance(
                State.VERIFIED,
                decrypted_size=plaintext.size,
                decrypted_sha256=plaintext.sha256,
                decrypted_md5=plaintext.md5,
            )
            log.info("verified", file_id=message.file_id, size=plaintext.size)

    async def verify_again(self, claim: Claim) -> None:
        """Record whether a ready file still decrypts to what it was accessioned for. Central EGA hears nothing."""
        file, fault = claim.file, None
        if file.archive_copy != Condition.GOOD:  # the janitor has just said so
            return
        try:
            plaintext = await self.prover.prove(claim)
            if (plaintext.sha256, plaintext.md5) != (file.decrypted_sha256, file.decrypted_md5):
                fault = "The plaintext does not have the recorded checksums."
        except (Damage, Fault) as error:
            fault = str(error)
        await claim.record("does not decrypt" if fault else "decrypted again", fault, decrypt_fault=fault)
