from dataclasses import dataclass

import structlog

from sda_common.database.claims import Claim, Claims
from sda_common.errors import Fault, Rejection, UploadProblem
from sda_common.findings import as_stored
from sda_common.messaging.envelope import Envelope
from sda_common.messaging.messages import Archived
from sda_common.states import Condition, State
from sda_common.storage.bodies import Damage
from verify.inspecting import Inspectors
from verify.proving import Prover

log = structlog.get_logger()

_WANTED_INSPECTORS = """
    SELECT ARRAY(
        SELECT DISTINCT unnest(inspectors) FROM job_entries JOIN jobs ON jobs.id = job_id
        WHERE inbox_path = $1 AND (file_id = $2 OR due_at IS NOT NULL)
    )
"""


@dataclass(frozen=True)
class Verifier:
    claims: Claims
    prover: Prover
    inspectors: Inspectors

    async def verify(self, message: Archived, _: Envelope) -> None:
        """Prove that an archived body decrypts, and ask for its accession ID."""
        async with self.claims.take(message.file_id, State.ARCHIVED) as claim:
            file = claim.file
            wanted = await self.prover.storages.database.fetchval(_WANTED_INSPECTORS, file.inbox_path, file.id)
            try:
                plaintext, findings = await self.prover.prove(
                    claim, lambda: self.inspectors.begin(file.filepath, wanted)
                )
            except Damage as damage:
                return await claim.archive_again(damage)
            if errors := [finding.text for finding in findings if finding.level == "error"]:
                await claim.record(findings=as_stored(findings))
                raise Rejection(UploadProblem.FAULTY_CONTENT, " ".join(errors))
            await claim.advance(
                State.VERIFIED,
                decrypted_size=plaintext.size,
                decrypted_sha256=plaintext.sha256,
                decrypted_md5=plaintext.md5,
                findings=as_stored(findings),
            )
            log.info("verified", file_id=message.file_id, size=plaintext.size)

    async def verify_again(self, claim: Claim) -> None:
        """Record whether a file still decrypts to what it was accessioned for. Central EGA hears nothing."""
        file, fault = claim.file, None
        if file.archive_copy != Condition.GOOD:  # the janitor has just said so
            return
        try:
            plaintext, _ = await self.prover.prove(claim)
            if (plaintext.sha256, plaintext.md5) != (file.decrypted_sha256, file.decrypted_md5):
                fault = "The plaintext does not have the recorded checksums."
        except (Damage, Fault) as error:
            fault = str(error)
        await claim.record("does not decrypt" if fault else "decrypted again", fault, decrypt_fault=fault)
