"""Removing a mapped file's upload from the inbox, and nothing else that may have come to lie at its path."""

from dataclasses import dataclass

from sda_common.concurrency import in_thread
from sda_common.database import files, outbox
from sda_common.database.claims import Claim, Claims
from sda_common.database.connection import Sql
from sda_common.database.files import File
from sda_common.messaging.envelope import Envelope
from sda_common.messaging.messages import Clear, Rearchive
from sda_common.preservation import deletion
from sda_common.preservation.storages import Storages
from sda_common.states import State
from sda_common.storage.base import Changed, Entry, Missing, Unguarded
from sda_common.storage.digests import sha256_of

_DONE = "DELETE FROM uploads_to_clear WHERE file_id = $1"
_LAST_REASON = "SELECT reason FROM uploads_to_clear WHERE file_id = $1"
# The longer an upload has had to stay, the less often it is tried, since each try reads the whole body.
_LATER = """
    INSERT INTO uploads_to_clear (file_id, reason) VALUES ($1, $2) ON CONFLICT (file_id) DO UPDATE
    SET reason = $2, due_at = now() + least(greatest(now() - uploads_to_clear.mapped_at, '1 minute'), '7 days')
"""


@dataclass(frozen=True)
class Clearer:
    claims: Claims
    storages: Storages

    async def clear(self, message: Clear, _: Envelope) -> None:
        async with self.claims.take(message.file_id, State.READY, State.CANCELLED) as claim:
            is_mapped = await self.storages.database.run(lambda sql: files.datasets_of(sql, claim.file))
            if claim.file.inbox_cleared or claim.file.state != State.READY or not is_mapped:
                return await claim.finish(lambda sql, file: sql.execute(_DONE, file.id))
            try:
                event, detail = await self._remove_upload(claim)
            except (deletion.StillNeeded, Unguarded) as error:
                why = error
                await claim.finish(lambda sql, file: _try_later(sql, file, why))
            else:
                await claim.finish(lambda sql, file: _settle(sql, file, event, detail))

    async def _remove_upload(self, claim: Claim) -> tuple[str, str | None]:
        """Return the event for the file's timeline, and its detail."""
        try:
            upload = deletion.Upload(claim.file, await in_thread(self._upload_of, claim))
        except Missing:
            return "inbox copy gone", None
        except Changed:
            return "inbox copy kept", "another upload has its path"
        try:
            await deletion.delete(self.storages, upload, claim.track)
        except Changed:
            raise deletion.StillNeeded("it, or a copy of its body, changed at the last moment") from None
        return "inbox copy removed", None

    def _upload_of(self, claim: Claim) -> Entry:
        """Raises Changed unless the inbox has the very bytes that were archived. An untouched file is not read."""
        file, inbox = claim.file, self.storages["inbox"]
        inbox.recover(file.inbox_path)
        with inbox.open(file.inbox_path) as upload:
            if upload.entry.version == file.inbox_version or (
                upload.entry.size == file.size and sha256_of(claim.track(upload.chunks())) == file.encrypted_sha256
            ):
                return upload.entry
        raise Changed(file.inbox_path)


async def _settle(sql: Sql, file: File, event: str, detail: str | None) -> None:
    await files.update(sql, file, inbox_cleared=True)
    await files.note(sql, file.id, event, detail, None)
    await sql.execute(_DONE, file.id)


async def _try_later(sql: Sql, file: File, why: Exception) -> None:
    if await sql.fetchval(_LAST_REASON, file.id) != str(why):
        await files.note(sql, file.id, "inbox copy kept", str(why), None)
    await sql.execute(_LATER, file.id, str(why))
    if isinstance(why, deletion.NoGoodCopy):
        await outbox.send(sql, Rearchive(file_id=file.id), file.correlation_id, file_id=file.id)
