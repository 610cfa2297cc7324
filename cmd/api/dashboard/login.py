"""Logging in to the dashboard, by password, OpenID Connect or token, and logging out."""

import hmac
import re
import secrets
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response

from api import access
from api.dashboard.pages import page, see
from api.logins import explaining
from api.node import Node, TheNode
from sda_common.actions import tokens
from sda_common.logins.openid import CodeFlow

router = APIRouter(include_in_schema=False)

FormText = Annotated[str, Form()]

_OUR_PAGE = re.compile(r"/\w[!-~]*")
_SUBMITTERS_PAGE = re.compile(r"/(upload|files|jobs)\b[!-~]*")
_FLOW_COOKIE, _SECONDS_FOR_A_FLOW = "sda_oidc", 900


@router.get("/login")
async def login_form(node: TheNode, then: str = "/") -> Response:
    return _form(node, then)


@router.post("/login", dependencies=[Depends(access.from_our_page)])
async def log_in(
    node: TheNode,
    request: Request,
    username: FormText = "",
    password: FormText = "",
    token: FormText = "",
    then: FormText = "/",
) -> Response:
    if username:
        try:
            return await _as_user(node, request, await node.logins.by_password(request, username, password), then)
        except HTTPException as refusal:
            return _form(node, then, refusal, username)
    sha256 = tokens.digest(token.strip())
    if not (found := await tokens.in_force(node.database, sha256)):
        return _form(node, then, HTTPException(401, "That token is unknown, has expired or has been revoked."))
    secret = await access.open_session(node.database, token_sha256=sha256)
    return _welcome(request, secret, then, is_submitter=bool(found.user))


@router.get("/oidc")
async def go_to_provider(node: TheNode, request: Request, then: str = "/") -> Response:
    secret = secrets.token_hex(32)
    with explaining():
        response = see(await node.logins.require_provider().login_page(_flow_of(request, secret)))
    _set_cookie(request, response, _FLOW_COOKIE, f"{secret}.{quote(then[:1000], safe='')}", _SECONDS_FOR_A_FLOW)
    return response


@router.get("/oidc/login")
async def come_back(node: TheNode, request: Request, code: str = "", state: str = "") -> Response:
    secret, _, then = request.cookies.get(_FLOW_COOKIE, "").partition(".")
    flow, provider = _flow_of(request, secret), node.logins.require_provider()
    try:
        if not (secret and code and hmac.compare_digest(tokens.digest(state), tokens.digest(flow.state))):
            raise HTTPException(401, f"The login with {provider.settings.name} was not completed. Try again.")
        user = await node.logins.by_provider(request, provider.user_of_code(code, flow))
        response = await _as_user(node, request, user, unquote(then))
    except HTTPException as refusal:
        response = _form(node, unquote(then), refusal)
    response.delete_cookie(_FLOW_COOKIE)
    return response


@router.post("/logout", dependencies=[Depends(access.from_our_page)])
async def log_out(node: TheNode, request: Request) -> Response:
    """This works from any of our pages, even one that was loaded in an earlier session."""
    await access.close_session(node.database, request)
    response = see("/login")
    response.delete_cookie(access.COOKIE)
    return response


def _form(node: Node, then: str, refusal: HTTPException | None = None, username: str = "") -> Response:
    provider = node.logins.provider
    return page(
        "login",
        refusal.status_code if refusal else 200,
        refusal=refusal and refusal.detail,
        then=then,
        username=username,
        has_passwords=bool(node.logins.passwords),
        provider=provider and provider.settings.name,
    )


async def _as_user(node: Node, request: Request, user: str, then: str) -> Response:
    return _welcome(request, await access.open_session(node.database, user=user), then, is_submitter=True)


def _welcome(request: Request, secret: str, then: str, *, is_submitter: bool) -> Response:
    """`then` may be a page that the last person at this browser could see, and this one cannot."""
    response = see(then if (_SUBMITTERS_PAGE if is_submitter else _OUR_PAGE).fullmatch(then) else "/")
    _set_cookie(request, response, access.COOKIE, secret, int(access.SESSION_LENGTH.total_seconds()))
    return response


def _flow_of(request: Request, secret: str) -> CodeFlow:
    """All of it follows from the cookie's secret, so the provider's answer may come to any replica."""
    values = (hmac.digest(secret.encode(), use, "sha256").hex() for use in (b"state", b"nonce", b"verifier"))
    return CodeFlow(f"{access.our_address(request)}/oidc/login", *values)


def _set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    over_tls_only = access.our_address(request).startswith("https:")
    response.set_cookie(name, value, seconds, httponly=True, samesite="lax", secure=over_tls_only)
