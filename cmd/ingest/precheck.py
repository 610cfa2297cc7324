"""Looking at an upload's header as soon as it is announced, so that its uploader need not wait days for the trigger."""

from dataclasses import dataclass

import structlog

from ingest.headers import read_header
from sda_common.concurrency import in_thread
from sda_common.crypt4gh.keys import Keyring
from sda_common.database.keys import PublishedKeys
from sda_common.database.statements import Changes
from sda_common.errors import BadUpload, Outage, Postponed, UploadProblem
from sda_common.files import changes
from sda_common.files.records import File
from sda_common.states import State
from sda_common.storage.base import Changed, Missing, Storage
from sda_common.worker.task import Outcome, Task

log = structlog.get_logger()

_NOT_ARCHIVED_YET = (State.UPLOADED, State.SUBMITTED, State.FAILED)


@dataclass(frozen=True)
class Prechecker:
    inbox: Storage
    keyring: Keyring
    keys: PublishedKeys

    async def precheck(self, task: Task) -> Outcome:
        """Note which key the upload is for, or why it will be rejected. Central EGA is answered only when it asks."""
        file = task.file
        if file.state not in _NOT_ARCHIVED_YET or file.body_sha256:
            return Outcome()
        try:
            return Outcome(changes.update(file, upload_key_id=await in_thread(self._open_header, file)))
        except BadUpload as why:
            if why.problem is UploadProblem.WRONG_KEY:
                await self.keys.require_all()
            return Outcome(_warn(file, why))
        except (Missing, Changed):
            if file.state == State.UPLOADED:
                raise Postponed("the inbox daemon has yet to notice what became of the upload") from None
        except Outage:
            raise
        except Exception as error:  # archiving will meet the same trouble, and is the one to fail for it
            log.warning("cannot look at a header", file_id=file.id, error=error)
        return Outcome()

    def _open_header(self, file: File) -> str:
        with self.inbox.open(file.inbox_path) as upload:
            if upload.entry.version != file.inbox_version:
                raise Changed(file.inbox_path)
            return self.keyring.open(read_header(upload)).key_id


def _warn(file: File, why: BadUpload) -> Changes:
    if file.state != State.UPLOADED or file.error_code:
        return []
    note = changes.note(file.id, "will be rejected", str(why), file.correlation_id)
    return changes.update(file, error_code=why.problem.code, reason=str(why)) + note
