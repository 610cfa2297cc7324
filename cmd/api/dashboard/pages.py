"""Turning templates into pages. Every value is escaped, and its control characters are spelt out."""

import re
import shlex
from collections.abc import Sized
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Depends
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from markupsafe import Markup, escape

from api import access
from sda_common.errors import printable
from sda_common.reports import units

PAGE_SIZE = 50

Anybody = Annotated[access.Visit, Depends(access.visitor)]
Viewer = Annotated[access.Visit, Depends(access.viewing_visitor)]
Operator = Annotated[access.Visit, Depends(access.operating_visitor)]


class SearchForm:
    """A search as a form sends it, with an empty text for what is not given."""

    @property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value.strip()}


def more(found: Sized, offset: int, **query: object) -> str | None:
    """The next page's query, if one more than a page has been found."""
    return urlencode(query | {"offset": offset + PAGE_SIZE}) if len(found) > PAGE_SIZE else None


def _shown(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S")
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return "" if value is None else value


def in_address(name: str) -> str:
    """A user's name or a dataset's ID may hold any character, a slash too."""
    return quote(name, safe="")


def _with_code(remedy: str) -> Markup:
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(printable(remedy)))))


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
    age=units.age,
    with_code=_with_code,
    shell=shlex.quote,
    in_address=in_address,
)


def see(address: str) -> RedirectResponse:
    return RedirectResponse(address, 303)


def download(name: str, text: str, media_type: str | None = None) -> PlainTextResponse:
    return PlainTextResponse(
        text, media_type=media_type, headers={"Content-Disposition": f'attachment; filename="{name}"'}
    )


def page(name: str, status_code: int = 200, /, **values: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{name}.html").render({"visit": None, **values}), status_code)
