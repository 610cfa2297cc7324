"""The HTTP endpoints that say whether a daemon is alive and ready, and give its metrics."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from sda_common.errors import SettingError
from sda_common.worker.settings import DaemonSettings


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
