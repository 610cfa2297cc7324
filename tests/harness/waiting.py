import asyncio
import inspect
import time

SECONDS_FOR_HEAVY_WORK = 300
"""For a wait that includes a server's start, or seconds of computing. How fast those are is for the benchmarks."""


async def eventually(condition, seconds=45):
    """Wait until the condition, plain or async, gives something true, and return that."""
    started = time.monotonic()
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await asyncio.wait_for(result, seconds + 90)
        if result:
            return result
        if (waited := time.monotonic() - started) > seconds:
            raise AssertionError(
                f"still false after {seconds} s: {inspect.getsource(getattr(condition, 'func', condition)).strip()}"
            )
        await asyncio.sleep(0.03 + min(waited / 20, 0.1))  # asking takes the cores from what is awaited
