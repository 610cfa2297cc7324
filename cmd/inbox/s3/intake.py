"""What every body goes through on its way to the inbox: a share of the memory, the quota and the gate."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from inbox.gate import Gate
from inbox.quota import Quotas
from inbox.s3 import documents
from inbox.s3.calls import Call
from inbox.s3.payload import Payload
from sda_common.concurrency import in_thread
from sda_common.errors import BadUpload, UploadProblem
from sda_common.storage.base import Chunks

MIB_TO_STREAM = 12
"""What a body takes, whatever its size, if the storage holds little of it."""

_USERS_TO_FILL_THE_MEMORY = 3
_LEAST_MIB = 2
_MIB_TO_PARSE = 64


class Intake:
    def __init__(self, quotas: Quotas, memory_mib: int) -> None:
        self._quotas = quotas
        self._memory_mib = memory_mib
        self._mib_of = Counter[str]()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def taking(self, user: str, payload: Payload, most_mib: int) -> AsyncIterator[None]:
        """`most_mib` is the memory that a large body would take."""
        quota = self._quotas[user]
        async with self._reading(user, payload, min(_LEAST_MIB + (4 * payload.size >> 20), most_mib)):
            await quota.take(payload.size)
            try:
                await payload.begin()
                yield
            finally:
                quota.written(payload.size)

    async def items_in_document(self, call: Call, name: str) -> list[dict[str, str]]:
        payload = Payload(call.request, call.signed, is_document=True)
        async with self._reading(call.user, payload, min(_LEAST_MIB + (16 * payload.size >> 20), _MIB_TO_PARSE)):
            await payload.begin()
            return await in_thread(lambda: documents.items_in(b"".join(payload.chunks()), name))

    @asynccontextmanager
    async def _reading(self, user: str, payload: Payload, mib: int) -> AsyncIterator[None]:
        while not self._fits(user, mib):
            await self._freed.wait()
        self._mib_of[user] += mib
        try:
            yield
        finally:
            self._mib_of -= Counter({user: mib})
            self._freed.set()
            self._freed = asyncio.Event()
            await payload.end()

    def _fits(self, user: str, mib: int) -> bool:
        """The last quarter of the memory is kept for users who have nothing on its way yet."""
        own = self._mib_of[user]
        is_within_share = own + mib <= self._memory_mib // _USERS_TO_FILL_THE_MEMORY
        if own:
            return is_within_share and self._mib_of.total() + mib <= self._memory_mib * 3 // 4
        return self._mib_of.total() + mib <= self._memory_mib or not self._mib_of


def through(gate: Gate, chunks: Chunks) -> Chunks:
    """The first chunk is either the whole body or long enough for the gate to judge by, so none is held back."""
    for chunk in chunks:
        gate.admit(chunk)
        if not gate.is_open:
            raise BadUpload(UploadProblem.NOT_CRYPT4GH)
        yield chunk
