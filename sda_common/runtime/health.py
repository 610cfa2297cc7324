"""Whether the things that a daemon depends on are there, and the HTTP endpoints that say so."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sda_common.concurrency import abandon
from sda_common.errors import Misconfigured, SettingError, describe
from sda_common.runtime.metrics import DEPENDENCY_UP
from sda_common.runtime.settings import DaemonSettings

log = structlog.get_logger()

_SECONDS_WHILE_UP = 2
_SECONDS_WHILE_DOWN = 0.25
_SECONDS_TO_ANSWER = 5


class Dependency:
    def __init__(self, name: str, check: Callable[[], Awaitable[object]]) -> None:
        self.name = name
        self.trouble: str | None = "not checked yet"
        self.checked = asyncio.Event()
        self.listeners: list[Callable[[], None]] = []
        """Are called after each check."""
        self._check = check
        self._up = asyncio.Event()
        self._doubted = asyncio.Event()
        self._has_worked = False

    async def wait_until_up(self) -> None:
        await self._up.wait()

    def doubt(self) -> None:
        """Check now: a job has met an outage."""
        self._doubted.set()

    async def watch(self) -> None:
        while True:
            self._doubted.clear()
            self._report(await self._look())
            if self.trouble:
                await asyncio.sleep(_SECONDS_WHILE_DOWN)
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._doubted.wait(), _SECONDS_WHILE_UP)

    async def _look(self) -> str | None:
        check = asyncio.ensure_future(self._check())
        try:
            # A check that hangs is waited for, since each new one would tie up another thread or connection.
            if not (await asyncio.wait([check], timeout=_SECONDS_TO_ANSWER))[0]:
                self._report(f"no answer within {_SECONDS_TO_ANSWER} seconds")
            await check
        except Exception as error:
            if isinstance(error, Misconfigured) and not self._has_worked:
                raise
            return describe(error)
        finally:
            abandon(check)
        return None

    def _report(self, trouble: str | None) -> None:
        if trouble is None:
            self._has_worked = True
            self._up.set()
        else:
            self._up.clear()
        if trouble != self.trouble and (trouble or self.checked.is_set()):
            if trouble:
                log.warning("waiting for a dependency", dependency=self.name, reason=trouble)
            else:
                log.info("a dependency is back", dependency=self.name)
        self.trouble = trouble
        self.checked.set()
        for listener in self.listeners:
            listener()
        DEPENDENCY_UP.labels(self.name).set(trouble is None)


@asynccontextmanager
async def serving(settings: DaemonSettings, troubles: Callable[[], dict[str, str]]) -> AsyncIterator[int]:
    """Serve /live, /ready and /metrics, and give their port."""

    async def live(_: web.Request) -> web.Response:
        return web.json_response({"live": True})

    async def ready(_: web.Request) -> web.Response:
        found = troubles()
        return web.json_response({"ready": not found, "waiting_for": found}, status=503 if found else 200)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    application.add_routes([web.get("/live", live), web.get("/ready", ready), web.get("/metrics", metrics)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.http_host, settings.http_port).start()
        except OSError as error:
            address = f"{settings.variable('http_host')}={settings.http_host}"
            raise SettingError(settings.variable("http_port"), f"cannot listen on {address}: {error}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
