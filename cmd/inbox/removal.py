"""Removing what an operator has chosen, and telling Central EGA as if its uploader had done it."""

import os
from dataclasses import dataclass

from inbox.announcer import Announcer
from inbox.inventory import forget
from inbox.s3.errors import S3Error
from inbox.s3.multipart_uploads import MultipartUploads
from sda_common.database.statements import change
from sda_common.errors import is_storable
from sda_common.preservation import deletion
from sda_common.preservation.storages import Storages
from sda_common.storage.base import Changed, Locked, Unguarded
from sda_common.worker.task import Outcome, Task

_NOTE = """
    INSERT INTO events (file_id, event, actor)
    SELECT id, 'upload removed', $3 FROM files WHERE inbox_path = $1 AND inbox_version = $2
"""


@dataclass(frozen=True)
class Remover:
    storages: Storages
    announcer: Announcer
    in_parts: MultipartUploads

    async def remove(self, task: Task) -> Outcome:
        """The task's owner is the operator. Its subject is the version, and its body the key if there is one."""
        version = task.subject or ""
        try:
            if task.body is None:
                await self.in_parts.abort_unless_added_to(version)
                return Outcome()
            await deletion.delete(self.storages, deletion.UnwantedUpload(key := os.fsdecode(task.body), version))
        except Changed:
            return Outcome(remark="it has changed since it was listed")
        except (deletion.StillNeeded, Unguarded, Locked, PermissionError, S3Error) as why:
            return Outcome(remark=why.strerror if isinstance(why, OSError) else str(why))
        if not is_storable(key):
            return Outcome(forget(key, version))
        await self.announcer.remove(key, version, "An operator removed the upload from the inbox.")
        return Outcome(forget(key, version) + change(_NOTE, key, version, task.owner))
