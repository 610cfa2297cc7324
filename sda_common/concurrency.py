"""Ways of doing things side by side that asyncio lacks."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, Self, TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Lane:
    """A thread that makes calls in order. With calls queued it never waits for the event loop between two."""

    def __init__(self, backlog: int = 2) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._backlog = backlog
        self._queued: deque[asyncio.Future[object]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        abandon(self._queued)
        self._thread.shutdown(wait=False)

    def start(self, call: Callable[[*Args], T], *args: *Args) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, call, *args)

    async def queue(self, call: Callable[[*Args], object], *args: *Args) -> None:
        """Queue a call, and return when at most `backlog` calls are unfinished."""
        self._queued.append(self.start(call, *args))
        while len(self._queued) > self._backlog:
            await self._queued.popleft()

    async def finish(self) -> None:
        while self._queued:
            await self._queued.popleft()

    def leave_with(self, call: Callable[[], object]) -> Awaitable[object]:
        """Clean up after the calls that are under way, even if the caller is cancelled meanwhile."""
        return asyncio.shield(self.start(call))


def abandon(futures: Iterable[asyncio.Future[Any]]) -> None:
    for future in futures:
        if not future.cancel() and not future.cancelled():
            future.exception()  # marks it as seen: an earlier error is already on its way up


async def read_ahead(reads: Iterable[asyncio.Future[T]], ahead: int) -> AsyncIterator[T]:
    """The results of lazily started reads, in order, with `ahead` more under way while one is used."""
    started: deque[asyncio.Future[T]] = deque()
    try:
        for read in reads:
            started.append(read)
            if len(started) > ahead:
                yield await started.popleft()
        while started:
            yield await started.popleft()
    finally:
        abandon(started)


@asynccontextmanager
async def interrupted_by(watch: Callable[[], Awaitable[object]], error: Exception) -> AsyncIterator[None]:
    """Run the block beside `watch`. If that ends first, cancel the block and raise `error`."""
    deadline = asyncio.timeout(None)

    async def interrupt() -> None:
        try:
            await watch()
        except Exception as cause:
            error.__cause__ = cause
        deadline.reschedule(0)

    try:
        async with deadline:
            watcher = asyncio.create_task(interrupt())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if deadline.expired():
            raise error from error.__cause__
        raise
