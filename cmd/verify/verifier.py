"""Verifying a file: for the first time, and again in a deep check."""

from dataclasses import dataclass
from functools import partial

from sda_common.database.statements import Changes
from sda_common.errors import BadUpload, Fault, UploadProblem
from sda_common.files import changes
from sda_common.findings import as_stored
from sda_common.states import Condition, State
from sda_common.storage.bodies import Damage
from sda_common.worker.task import Outcome, Task
from verify.inspection import Inspectors
from verify.proof import Prover

_WANTED_INSPECTORS = """
    SELECT inbox_path, file_id, is_pending, inspectors FROM job_entries JOIN jobs ON jobs.id = job_id
    WHERE inbox_path = ANY($1) AND inspectors <> '{}'
"""


@dataclass(frozen=True)
class Verifier:
    prover: Prover
    inspectors: Inspectors

    async def verify(self, task: Task) -> Outcome:
        """Prove that an archived body decrypts, and ask for its accession ID."""
        file = task.file
        inspect = partial(self.inspectors.begin, file.filepath, await self._wanted_inspectors(task))
        try:
            plaintext, findings = await self.prover.prove(task, inspect)
        except Damage as damage:
            return Outcome(changes.archive_again(file, damage))
        if errors := [finding.text for finding in findings if finding.level == "error"]:
            why = BadUpload(UploadProblem.FAULTY_CONTENT, " ".join(errors))
            return Outcome(changes.update(file, findings=as_stored(findings)), why)
        verified = changes.move(
            file,
            State.VERIFIED,
            decrypted_size=plaintext.size,
            decrypted_sha256=plaintext.sha256,
            decrypted_md5=plaintext.md5,
            findings=as_stored(findings),
        )
        return Outcome(verified)

    async def verify_again(self, task: Task) -> Changes:
        """Record whether a file still decrypts to what it was accessioned for. Central EGA hears nothing."""
        file, fault = task.file, None
        if file.archive_copy != Condition.GOOD:  # the janitor has just said so
            return []
        try:
            plaintext, _ = await self.prover.prove(task)
            if (plaintext.sha256, plaintext.md5) != (file.decrypted_sha256, file.decrypted_md5):
                fault = "The plaintext does not have the recorded checksums."
        except (Damage, Fault) as error:
            fault = str(error)
        event = "does not decrypt" if fault else "decrypted again"
        return changes.update(file, decrypt_fault=fault) + changes.note(file.id, event, fault)

    async def _wanted_inspectors(self, task: Task) -> list[str]:
        """Those of the jobs that name the file, or that may turn out to."""
        entries = await self.prover.storages.database.look_up(_WANTED_INSPECTORS, task.file.inbox_path)
        naming_it = [entry for entry in entries if entry["is_pending"] or entry["file_id"] == task.file_id]
        return sorted({name for entry in naming_it for name in entry["inspectors"]})
