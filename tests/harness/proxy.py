import asyncio
import math
from contextlib import asynccontextmanager, closing, suppress

_BULK = 8192


class Proxy:
    """A loopback TCP proxy that can hold bulk transfers, while small requests still pass."""

    def __init__(self, target_port, target_host="127.0.0.1"):
        self._target = target_host, target_port
        self._tasks = set()
        self.passed = 0
        self.transfers_held = 0
        self._released = asyncio.Event()
        self.holding = asyncio.Event()
        self.release()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._tasks)

    def hold_after(self, size):
        self._allowance = size
        self._released.clear()
        self.holding.clear()

    def release(self):
        self._allowance = math.inf
        self._released.set()

    def cut(self):
        for task in self._tasks:
            task.cancel()

    async def _serve(self, from_client, to_client):
        self._tasks.add(asyncio.current_task())
        with suppress(OSError, asyncio.CancelledError), closing(to_client):
            from_server, to_server = await asyncio.open_connection(*self._target)
            with closing(to_server):
                await asyncio.gather(self._pump(from_client, to_server), self._pump(from_server, to_client))

    async def _pump(self, source, sink):
        with suppress(OSError), closing(sink):
            while data := await source.read(2**18):
                await self._hold(data)
                self.passed += len(data)
                sink.write(data)
                await sink.drain()

    async def _hold(self, data):
        self._allowance -= len(data)
        if self._allowance < 0 and len(data) >= _BULK:
            self.transfers_held += 1
            self.holding.set()
            await self._released.wait()


class _Delaying(Proxy):
    """For plain HTTP. A request's first bytes wait; the rest of it, and its answer, do not."""

    def __init__(self, target_port, seconds):
        super().__init__(target_port)
        self._seconds = seconds

    async def _hold(self, data):
        if data.startswith((b"GET /", b"PUT /", b"POST /", b"HEAD /", b"DELETE /")):
            await asyncio.sleep(self._seconds)


@asynccontextmanager
async def delaying(target_port, seconds):
    async with _Delaying(target_port, seconds) as proxy:
        yield f"http://127.0.0.1:{proxy.port}"
