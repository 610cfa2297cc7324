import asyncio
import inspect


async def eventually(condition, seconds=45):
    """Wait until the condition, plain or async, gives something true, and return that."""
    deadline = asyncio.get_running_loop().time() + seconds
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await asyncio.wait_for(result, seconds + 90)
        if result:
            return result
        if asyncio.get_running_loop().time() > deadline:
            raise AssertionError(
                f"still false after {seconds} s: {inspect.getsource(getattr(condition, 'func', condition)).strip()}"
            )
        await asyncio.sleep(0.03)
