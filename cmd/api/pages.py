"""Turning templates into pages. Every value is escaped, and its control characters are spelt out."""

import re
import shlex
from datetime import UTC, datetime

import jinja2
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from markupsafe import Markup, escape

from sda_common.errors import printable
from sda_common.reports import units


def _shown(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S")
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return "" if value is None else value


def _with_code(remedy: str) -> Markup:
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(remedy))))


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("api"),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    size=units.size,
    duration=units.duration,
    up_or_down=units.up_or_down,
    count="{:,}".format,
    age=lambda since: units.duration((datetime.now(UTC) - since).total_seconds()),
    with_code=_with_code,
    shell=shlex.quote,
)


def see(address: str) -> RedirectResponse:
    return RedirectResponse(address, 303)


def download(name: str, text: str) -> PlainTextResponse:
    return PlainTextResponse(text, headers={"Content-Disposition": f'attachment; filename="{name}"'})


def page(name: str, status_code: int = 200, /, **values: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{name}.html").render({"visit": None, **values}), status_code)
