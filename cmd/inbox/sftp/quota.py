import errno
import math
import time

from inbox.sftp.folder import Folder
from sda_common.concurrency import in_thread
from sda_common.reports.units import size

_SECONDS_TO_TRUST = 30  # other replicas write to the folder too


class Quota:
    """What one user's sessions share: the folder's size when it was last measured, and what they have added since."""

    def __init__(self, folder: Folder, limit: int | None) -> None:
        self._folder = folder
        self._limit = limit
        self._used = 0
        self._on_the_way = 0
        self._measured = -math.inf

    async def take(self, count: int) -> None:
        """Allow bytes to be written, or raise. Call `written` when they have been, or never will be."""
        if self._limit is not None:
            if self._used + count > self._limit or self._measured < time.monotonic() - _SECONDS_TO_TRUST:
                self._used = self._on_the_way + await in_thread(self._folder.usage)  # files may also have gone
                self._measured = time.monotonic()
            if self._used + count > self._limit:
                advice = "Remove files, or wait until some have been mapped to a dataset, and resume the upload."
                raise OSError(errno.EDQUOT, f"Your inbox may hold {size(self._limit)}. {advice}")
        self._used += count
        self._on_the_way += count

    def space(self) -> tuple[int, int]:
        """How many bytes the user has, and how many more fit. This blocks."""
        used, room = self._folder.usage(), self._folder.room()
        return used, room if self._limit is None else min(room, max(self._limit - used, 0))

    def written(self, count: int) -> None:
        self._on_the_way -= count
