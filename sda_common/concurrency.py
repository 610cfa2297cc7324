"""How work is spread: the event loop talks to servers, and plain blocking code in threads moves the bytes."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from concurrent import futures
from contextlib import asynccontextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, Generic, Self, TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")


class _Caller:
    is_cancelled = False


_caller: ContextVar[_Caller] = ContextVar("caller")
_threads: ContextVar[futures.Executor | None] = ContextVar("threads", default=None)
_starting = threading.Lock()


class Interrupted(BaseException):
    """Ends the blocking code of a task that was cancelled."""


def use_threads(threads: futures.Executor | None) -> None:
    """Have `in_thread` use these threads for the rest of this asyncio task."""
    _threads.set(threads)


async def in_thread(call: Callable[[*Args], T], *args: *Args) -> T:
    """Like asyncio.to_thread, but cancelling stops the call at its next checkpoint and lets it clean up."""
    context, caller = copy_context(), _Caller()
    context.run(_caller.set, caller)
    context.run(_threads.set, None)  # or the call could wait for a thread that it occupies itself
    running = asyncio.get_running_loop().run_in_executor(_threads.get(), context.run, call, *args)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        caller.is_cancelled = True
        await asyncio.wait([running])
        abandon(running)
        raise


def checkpoint() -> None:
    if (caller := _caller.get(None)) and caller.is_cancelled:
        raise Interrupted


def sleep(seconds: float) -> None:
    """From blocking code, with checkpoints."""
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        checkpoint()
        time.sleep(min(left, 0.2))


def result_of(future: futures.Future[T]) -> T:
    """Wait for a future from blocking code, with checkpoints."""
    try:
        while not futures.wait([future], timeout=0.2).done:
            checkpoint()
    finally:
        future.cancel()
    return future.result()


@cache
def _loop_aside() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def start_aside(request: Coroutine[Any, Any, T]) -> futures.Future[T]:
    """For blocking code that needs an async client. It has a loop of its own, so moving bytes delays no heartbeat."""
    with _starting:
        return asyncio.run_coroutine_threadsafe(request, _loop_aside())


def run_aside(request: Coroutine[Any, Any, T]) -> T:
    return result_of(start_aside(request))


async def side_by_side(works: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run them all. The first error cancels the others, and is raised as it is once they have ended."""
    running = [asyncio.create_task(work) for work in works]
    try:
        await asyncio.gather(*running)
    finally:
        for each in running:
            each.cancel()
        await asyncio.wait(running)


def abandon(future: asyncio.Future[Any]) -> None:
    if not future.cancel() and not future.cancelled():
        future.exception()  # marks it as seen


class HelperThread(Generic[T]):
    """A second thread that works through items in order. The block ends when it has done them all."""

    BACKLOG = 3

    def __init__(self, work: Callable[[T], object], *, in_order: bool = True) -> None:
        """If the order does not matter, each unfinished item has a thread."""
        self._work = work
        self._thread_count = 1 if in_order else self.BACKLOG + 1
        self._thread: futures.ThreadPoolExecutor | None = None
        self._queued: deque[futures.Future[object]] = deque()
        self._first = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._thread:
            self._thread.shutdown(cancel_futures=bool(error_type))
        if not error_type:
            for call in self._queued:
                call.result()

    def put(self, item: T) -> None:
        """Returns when at most BACKLOG items are unfinished."""
        if self._first:  # most files are small, and for one item a thread costs more than it saves
            self._first = False
            self._work(item)
            return
        self._thread = self._thread or futures.ThreadPoolExecutor(self._thread_count)
        self._queued.append(self._thread.submit(self._work, item))
        if len(self._queued) > self.BACKLOG:
            self._queued.popleft().result()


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
