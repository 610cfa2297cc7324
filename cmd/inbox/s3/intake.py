"""What every body goes through on its way to the inbox: a turn, the quota and the gate."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from inbox.gate import Gate
from inbox.quota import Quotas
from inbox.s3.payload import READ_SIZE, Payload
from sda_common.errors import BadUpload, UploadProblem
from sda_common.storage.base import Chunks

_MOST_FOR_A_USER = 16


class Intake:
    def __init__(self, quotas: Quotas, large_at_once: int) -> None:
        """A request waits for its turn. No user can take more than half of the turns for large bodies."""
        self._quotas = quotas
        self._large = asyncio.Semaphore(large_at_once)
        self._large_of: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(large_at_once // 2))
        self._any_of: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_MOST_FOR_A_USER))

    @asynccontextmanager
    async def taking(self, user: str, payload: Payload) -> AsyncIterator[None]:
        is_large, quota = payload.size > READ_SIZE, self._quotas[user]
        async with self._large_of[user] if is_large else self._any_of[user], self._large if is_large else nullcontext():
            await quota.take(payload.size)
            try:
                await payload.begin()
                yield
            finally:
                quota.written(payload.size)


def through(gate: Gate, chunks: Chunks) -> Chunks:
    """A chunk is either the whole body or long enough for the gate to judge by, so none is held back."""
    for chunk in chunks:
        gate.admit(chunk)
        if not gate.is_open:
            raise BadUpload(UploadProblem.NOT_CRYPT4GH)
        yield chunk
