"""The limit on what one user's folder may hold, however they upload to it."""

import asyncio
import errno
import math
import time
from contextlib import suppress

from inbox.announcer import Announcer
from sda_common.concurrency import in_thread
from sda_common.reports.units import size

_SECONDS_TO_TRUST = 30  # other replicas write to the folder too
_SECONDS_TO_ASK = 2
_IN_PARTS = """
    SELECT coalesce(sum(wasted_bytes + (SELECT coalesce(sum(size), 0) FROM parts WHERE upload_id = id)), 0)::bigint
    FROM multipart_uploads WHERE username = $1 AND etag IS NULL AND NOT is_aborted
"""


class Quotas(dict[str, "Quota"]):
    """Each user's, by name."""

    def __init__(self, announcer: Announcer, limit: int | None) -> None:
        self._announcer = announcer
        self._limit = limit

    def __missing__(self, user: str) -> "Quota":
        return self.setdefault(user, Quota(self._announcer, user, self._limit))


class Quota:
    """What one user's uploads share: the folder's size when it was last measured, and what they have added since."""

    def __init__(self, announcer: Announcer, user: str, limit: int | None) -> None:
        self._inbox, self._database = announcer.inbox, announcer.database
        self._user, self._folder = user, announcer.layout.folder_of(user)
        self._limit = limit
        self._used = 0
        self._on_the_way = 0
        self._in_parts = 0
        self._measured = -math.inf
        self._measuring = asyncio.Lock()

    async def take(self, count: int) -> None:
        """Allow bytes to be written, or raise. Call `written` when they have been, or never will be."""
        if self._limit is not None:
            async with self._measuring:
                if self._used + count > self._limit or self._measured < time.monotonic() - _SECONDS_TO_TRUST:
                    self._used = self._on_the_way + await self._measure()  # files may also have gone
                    self._measured = time.monotonic()
            if self._used + count > self._limit:
                advice = "Remove files, or wait until some have been mapped to a dataset, and resume the upload."
                if self._in_parts:
                    advice += (
                        f" Unfinished uploads in parts take {size(self._in_parts)}, which `s3cmd multipart` lists."
                    )
                raise OSError(errno.EDQUOT, f"Your inbox may hold {size(self._limit)}. {advice}")
        self._used += count
        self._on_the_way += count

    async def space(self) -> tuple[int, int]:
        """How many bytes the user has, and how many more fit."""
        used, room = await self._measure(), await in_thread(self._inbox.room) or 0
        return used, room if self._limit is None else min(room, max(self._limit - used, 0))

    def written(self, count: int) -> None:
        self._on_the_way -= count

    async def _measure(self) -> int:
        with suppress(TimeoutError):  # SFTP goes on while the database is away
            self._in_parts = await asyncio.wait_for(self._database.fetchval(_IN_PARTS, self._user), _SECONDS_TO_ASK)
        listing = await in_thread(self._inbox.scan, f"{self._folder}/")
        return self._in_parts + sum(entry.size for entry in listing.entries)
