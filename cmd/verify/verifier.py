"""Verifying a file: for the first time, and again in a deep check, which also proves an imported file."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from sda_common.central.messages import Checksums
from sda_common.database.statements import Changes, change
from sda_common.errors import BadUpload, Fault, UploadProblem
from sda_common.files import changes
from sda_common.files.records import File
from sda_common.findings import as_stored
from sda_common.states import Condition, State
from sda_common.storage.bodies import Damage
from sda_common.worker.task import Outcome, Task
from verify.checksums import Plaintext
from verify.inspection import Inspectors
from verify.proof import Prover

_WANTED_INSPECTORS = """
    SELECT inbox_path, file_id, is_pending, inspectors FROM job_entries JOIN jobs ON jobs.id = job_id
    WHERE inbox_path = ANY($1) AND inspectors <> '{}'
"""
_LEARN_CONTENT = "UPDATE accessions SET decrypted_sha256 = $2 WHERE id = $1 AND decrypted_sha256 IS NULL"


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
        return Outcome(changes.move(file, State.VERIFIED, findings=as_stored(findings), **_columns_of(plaintext)))

    async def verify_again(self, task: Task) -> Changes:
        """Record whether a file still decrypts to what it was accessioned for. Central EGA hears nothing."""
        file = task.file
        if file.archive_copy != Condition.GOOD:  # the janitor has just said so
            return []
        try:
            plaintext, _ = await self.prover.prove(task)
        except Damage as damage:  # an imported file is tried again once the janitor has repaired it
            return [] if file.is_unproven else _does_not_decrypt(file, str(damage))
        except Fault as fault:
            return _does_not_decrypt(file, str(fault))
        if file.decrypted.contradicts(Checksums(sha256=plaintext.sha256, md5=plaintext.md5)):
            return _does_not_decrypt(file, "The plaintext does not have the recorded checksums.")
        if file.is_unproven:
            return _proven(file, plaintext)
        return changes.update(file, decrypt_fault=None) + changes.note(file.id, "decrypted again")

    async def _wanted_inspectors(self, task: Task) -> list[str]:
        """Those of the jobs that name the file, or that may turn out to."""
        entries = await self.prover.storages.database.look_up(_WANTED_INSPECTORS, task.file.inbox_path)
        naming_it = [entry for entry in entries if entry["is_pending"] or entry["file_id"] == task.file_id]
        return sorted({name for entry in naming_it for name in entry["inspectors"]})


def _columns_of(plaintext: Plaintext) -> dict[str, Any]:
    return {"decrypted_size": plaintext.size, "decrypted_sha256": plaintext.sha256, "decrypted_md5": plaintext.md5}


def _proven(file: File, plaintext: Plaintext) -> Changes:
    """Record of an imported file what the other system did not keep."""
    return [
        *change(_LEARN_CONTENT, file.accession_id, plaintext.sha256),
        *changes.update(file, body_seal=plaintext.seal, decrypt_fault=None, **_columns_of(plaintext)),
        *changes.note(file.id, "proven"),
    ]


def _does_not_decrypt(file: File, why: str) -> Changes:
    return changes.update(file, decrypt_fault=why) + changes.note(file.id, "does not decrypt", why)
