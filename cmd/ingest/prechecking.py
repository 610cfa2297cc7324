"""Looking at an upload's header as soon as it is announced, so that its uploader need not wait days for the trigger."""

from dataclasses import dataclass
from itertools import chain

import structlog

from ingest.splitting import read_header
from sda_common.concurrency import in_thread
from sda_common.crypt4gh.header import MAX_HEADER_SIZE
from sda_common.crypt4gh.keys import Keyring
from sda_common.database import files
from sda_common.database.connection import Database, Sql
from sda_common.database.files import File
from sda_common.database.keys import PublishedKeys
from sda_common.errors import Outage, Postponed, Rejection, UploadProblem
from sda_common.messaging.envelope import Envelope
from sda_common.messaging.messages import Precheck
from sda_common.states import State
from sda_common.storage.base import Changed, Missing, Storage

log = structlog.get_logger()

_USUAL_HEADER_SIZE = 2**16
_NOT_ARCHIVED_YET = (State.UPLOADED, State.SUBMITTED, State.FAILED)

_NOTE_KEY = "UPDATE files SET upload_key_id = $2 WHERE id = $1"


@dataclass(frozen=True)
class Prechecker:
    database: Database
    inbox: Storage
    keyring: Keyring
    keys: PublishedKeys

    async def precheck(self, message: Precheck, _: Envelope) -> None:
        """Note which key the upload is for, or why it will be rejected. Central EGA is answered only when it asks."""
        file = await self.database.run(lambda sql: files.get(sql, message.file_id))
        if file is None or file.state not in _NOT_ARCHIVED_YET or file.body_sha256:
            return
        try:
            key_id = await in_thread(self._open_header, file)
        except Rejection as error:
            rejection = error
            if rejection.problem is UploadProblem.WRONG_KEY:
                await self.keys.require_all()
            await self.database.transact(lambda sql: _warn(sql, file, rejection))
        except (Missing, Changed):
            if file.state == State.UPLOADED:
                raise Postponed("the inbox daemon has yet to notice what became of the upload") from None
        except Outage:
            raise
        except Exception as error:  # the trigger will meet the same trouble, and is the one to fail for it
            log.warning("cannot look at a header", file_id=file.id, error=error)
        else:
            await self.database.execute(_NOTE_KEY, file.id, key_id)

    def _open_header(self, file: File) -> str:
        with self.inbox.open(file.inbox_path) as upload:
            if upload.entry.version != file.inbox_version:
                raise Changed(file.inbox_path)
            usual, most = (min(size, upload.entry.size) for size in (_USUAL_HEADER_SIZE, MAX_HEADER_SIZE))
            header, _ = read_header(chain(upload.chunks(0, usual), upload.chunks(usual, most)))
        return self.keyring.open(header).key_id


async def _warn(sql: Sql, seen: File, rejection: Rejection) -> None:
    file = await files.get(sql, seen.id, lock=True)
    if file and file.state == State.UPLOADED and not file.error_code:
        await files.update(sql, file, error_code=rejection.problem.code, reason=str(rejection))
        await files.note(sql, file.id, "will be rejected", str(rejection), file.correlation_id)
