"""The application as a whole: its routes, its errors, and the headers and limits that guard every request."""

from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Field
from pydantic_settings import SettingsConfigDict
from starlette.exceptions import HTTPException

from api import access, account, helpdesk, portal, routes, uploaders
from api.dashboard import datasets, files, forms, jobs, letters, login, overview, reports, selections, upload
from api.dashboard import helpdesk as helpdesk_pages
from api.dashboard.pages import page
from api.node import Node
from sda_common import submissions
from sda_common.actions.dataset_orders import DatasetTaken
from sda_common.actions.submit import KeyReused
from sda_common.daemon.sockets import ListenSettings
from sda_common.errors import Outage, SdaError, describe, printable
from sda_common.reports.lookup import NotFound
from sda_common.standalone import IsFederated

_MAX_BODY_BYTES = 2**20
_STATUS_OF: dict[type, int] = {
    NotFound: 404,
    KeyReused: 409,
    DatasetTaken: 409,
    IsFederated: 409,
    submissions.InvalidSubmission: 422,
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class ApiSettings(ListenSettings):
    model_config = SettingsConfigDict(env_prefix="SDA_API_")

    host: str = Field(
        "127.0.0.1", description="The address of the API and the dashboard. Put TLS in front of any other."
    )
    port: int = Field(8000, ge=0, le=65535, description="Their port.")
    proxies: str = Field(
        "127.0.0.1",
        description="The addresses or networks of the proxies in front, with commas between them. Their "
        "`X-Forwarded-For` is believed, since failed logins are counted by address.",
    )


def application(node: Node, troubles: Callable[[], dict[str, str]]) -> FastAPI:
    app = FastAPI(title="fega-sda", version=version("fega-sda"), openapi_url=None)
    app.state.node = node
    pages = overview, files, selections, jobs, datasets, letters, helpdesk_pages, reports, forms, login, upload
    for part in (routes, helpdesk, portal, uploaders, account, *pages):
        app.include_router(part.router)
    app.mount("/static", StaticFiles(packages=[("api", "static")]))
    app.middleware("http")(_guard)
    for kind in (HTTPException, RequestValidationError, SdaError):
        app.add_exception_handler(kind, _explain)

    @app.get("/api/openapi.json", include_in_schema=False, dependencies=[Depends(access.anybody)])
    async def openapi() -> dict[str, Any]:
        return app.openapi()

    @app.get("/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @app.get("/ready")
    async def ready() -> JSONResponse:
        return JSONResponse({"ready": not troubles()}, 503 if troubles() else 200)

    return app


async def _guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    limit = submissions.MAX_BYTES if request.url.path == uploaders.JOBS else _MAX_BODY_BYTES
    if "transfer-encoding" in request.headers:
        response = _error(request, 411, "A request's body needs a Content-Length.")
    elif int(request.headers.get("content-length", 0)) > limit:
        response = _error(request, 413, f"This request's body may have {limit >> 10:,} KiB.")
    else:
        response = await call_next(request)
    response.headers.update(_HEADERS)
    return response


async def _explain(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            return _error(request, error.status_code, error.detail, error.headers)
        case RequestValidationError():
            first = error.errors()[0]
            return _error(request, 422, printable(f"{'.'.join(map(str, first['loc']))}: {first['msg']}"))
        case Outage():  # its text names hosts, and whoever asks may not have logged in
            return _error(
                request, 503, "The node cannot use its database. Try later, or as its operator run `sda doctor`."
            )
        case _:
            status = next((status for kind, status in _STATUS_OF.items() if isinstance(error, kind)), 400)
            return _error(request, status, describe(error))


def _error(request: Request, status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    is_api = request.url.path.startswith("/api/")
    response = JSONResponse({"detail": message}, status) if is_api else page("error", status, message=message)
    response.headers.update(headers or {})
    return response
