"""The uploads that one session has open. Clients ask for them by name before any of their bytes are on the disk.

Other sessions see only the disk, where an unfinished upload never looks complete.
"""

import posixpath

from inbox.sftp.receiver import Receiver
from sda_common.storage.spellings import composed


class OpenUploads(set[Receiver]):
    def at(self, key: str) -> Receiver | None:
        return next((upload for upload in self if composed(upload.key) == composed(key)), None)

    def in_folder(self, key: str) -> dict[str, Receiver]:
        return {posixpath.basename(upload.key): upload for upload in self if posixpath.dirname(upload.key) == key}

    def rename(self, old: str, new: str) -> None:
        """Of a file, or of a folder that holds some."""
        for upload in self:
            if upload.key == old or upload.key.startswith(f"{old}/"):
                upload.key = new + upload.key.removeprefix(old)
