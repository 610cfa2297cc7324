"""Removing a mapped file's upload from the inbox, and nothing else that may have come to lie at its path."""

from dataclasses import dataclass

from sda_common.concurrency import in_thread
from sda_common.database import files
from sda_common.database.claims import Claim, Claims
from sda_common.database.connection import Database, Sql
from sda_common.database.files import File
from sda_common.messaging.envelope import Envelope
from sda_common.messaging.messages import Clear
from sda_common.states import Condition, State
from sda_common.storage.base import Changed, Entry, Missing, Storage
from sda_common.storage.digests import sha256_of

_DONE_WITH_THE_INBOX = (State.READY, State.REJECTED, State.CANCELLED)
# The upload may not even have been announced yet.
_HUSH = """
    INSERT INTO inbox_entries (inbox_path, sha256, version, cleared) VALUES ($1, $2, $3, true)
    ON CONFLICT (inbox_path) DO UPDATE SET cleared = true, version = $3 WHERE inbox_entries.sha256 = $2
"""


class _StillNeeded(Exception):
    pass


@dataclass(frozen=True)
class Clearer:
    database: Database
    claims: Claims
    inbox: Storage

    async def clear(self, message: Clear, _: Envelope) -> None:
        async with self.claims.take(message.file_id, State.READY) as claim:
            if claim.file.inbox_cleared:
                return
            event, why, settled = "inbox copy kept", None, True
            try:
                upload = await in_thread(self._upload_of, claim)
                await self.database.transact(lambda sql: _give_up(sql, claim.file, upload))
                await in_thread(self.inbox.remove, upload)
                event = "inbox copy removed"
            except Missing:
                event = "inbox copy gone"
            except Changed:
                why = "another upload has its path"
            except _StillNeeded as need:
                why, settled = str(need), False
            await claim.record(event, why, inbox_cleared=settled)

    def _upload_of(self, claim: Claim) -> Entry:
        """Raises Changed unless the inbox has the very bytes that were archived. An untouched file is not read."""
        file = claim.file
        with self.inbox.open(file.inbox_path) as upload:
            if upload.entry.version == file.inbox_version or (
                upload.entry.size == file.size and sha256_of(claim.track(upload.chunks())) == file.encrypted_sha256
            ):
                return upload.entry
        raise Changed(file.inbox_path)


async def _give_up(sql: Sql, file: File, upload: Entry) -> None:
    """Tell the inbox daemon that the removal to come is not the uploader's."""
    if Condition.GOOD not in (file.archive_copy, file.backup_copy):
        raise _StillNeeded("the node has no good copy of the body")
    for other in await files.lock_path(sql, file.inbox_path):
        if other.state not in _DONE_WITH_THE_INBOX and not other.encrypted.contradicts(file.encrypted):
            raise _StillNeeded(f"it has been submitted again, as {other.id}")
    await sql.execute(_HUSH, file.inbox_path, file.encrypted_sha256, upload.version)
