"""Who is asking. The API takes only a bearer token and the dashboard only its cookie."""

import hmac
import secrets
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated
from urllib.parse import urlencode, urlsplit

from fastapi import Depends, Form, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from api.node import TheNode
from sda_common.actions import tokens
from sda_common.actions.tokens import Token, digest
from sda_common.database.connection import Database
from sda_common.settings import LOOPBACK
from sda_common.states import Role

COOKIE = "sda_session"
SESSION_LENGTH = timedelta(hours=12)

_OPEN = "INSERT INTO sessions (sha256, token, username, expires) VALUES ($1, $2, $3, now() + $4)"
_CLOSE = "DELETE FROM sessions WHERE sha256 = $1 OR expires < now()"
_SESSION = "SELECT token, username, expires FROM sessions WHERE sha256 = $1 AND expires > now()"

_bearer = HTTPBearer(auto_error=False, description="A token from `sda login`, the dashboard or `sda tokens create`.")


async def bearer_sha256(given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> bytes:
    return digest(given.credentials if given else "")


async def anybody(node: TheNode, sha256: Annotated[bytes, Depends(bearer_sha256)]) -> Token:
    if token := await tokens.in_force(node.database, sha256):
        return token
    advice = "This needs a token that has not expired or been revoked. As an uploader, run `sda login`."
    raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})


async def viewer(token: Annotated[Token, Depends(anybody)]) -> Token:
    if token.role not in (Role.VIEWER, Role.OPERATOR):
        raise HTTPException(403, "A submitter sees only their own files and jobs.")
    return token


async def submitter(token: Annotated[Token, Depends(anybody)]) -> Token:
    if token.role not in (Role.SUBMITTER, Role.OPERATOR):
        raise HTTPException(403, "This needs a token with the role submitter or operator.")
    return token


async def uploader(token: Annotated[Token, Depends(anybody)]) -> Token:
    if not token.user:
        raise HTTPException(403, "This needs a submitter's token, such as that of `sda login`.")
    return token


async def operator(token: Annotated[Token, Depends(anybody)]) -> Token:
    if token.role != Role.OPERATOR:
        raise HTTPException(403, "This needs a token with the role operator.")
    return token


@dataclass(frozen=True)
class Visit:
    token: Token
    """For a login by password or OpenID Connect, a submitter's that lasts as long as the session."""
    token_sha256: bytes | None
    """None for such a login. Only that can make tokens, or one token could outlive itself through another."""
    secret: str

    @property
    def csrf(self) -> str:
        return hmac.digest(self.secret.encode(), b"csrf", "sha256").hex()


async def open_session(database: Database, *, token_sha256: bytes | None = None, user: str | None = None) -> str:
    """Returns the secret for the cookie."""
    secret = secrets.token_hex(32)
    await database.execute(_CLOSE, None)
    await database.execute(_OPEN, digest(secret), token_sha256, user, SESSION_LENGTH)
    return secret


async def close_session(database: Database, request: Request) -> None:
    await database.execute(_CLOSE, digest(request.cookies.get(COOKIE, "")))


async def visitor(node: TheNode, request: Request) -> Visit:
    secret = request.cookies.get(COOKIE, "")
    for sha256, user, expires in await node.database.fetch(_SESSION, digest(secret)):
        if user:
            times = {"created_at": expires - SESSION_LENGTH, "expires_at": expires, "revoked_at": None}
            return Visit(Token(name=user, role=Role.SUBMITTER, user=user, **times), None, secret)
        if token := await tokens.in_force(node.database, sha256):
            return Visit(token, sha256, secret)
    wanted = f"{request.url.path}?{request.url.query}".rstrip("?") if request.method == "GET" else "/"
    raise HTTPException(303, "Log in first.", {"Location": f"/login?{urlencode({'then': wanted})}"})


async def viewing_visitor(visit: Annotated[Visit, Depends(visitor)]) -> Visit:
    await viewer(visit.token)
    return visit


async def operating_visitor(visit: Annotated[Visit, Depends(visitor)]) -> Visit:
    await operator(visit.token)
    return visit


def our_address(request: Request) -> str:
    """As the browser knows it. TLS ends at a proxy in front of us, and only on loopback may there be none."""
    has_come_by_https = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    return f"{'https' if has_come_by_https or request.url.hostname not in LOOPBACK else 'http'}://{request.url.netloc}"


async def from_our_page(request: Request) -> None:
    """Also guards logging in and out, where there may be no session to tie a CSRF token to."""
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if site != "same-origin" and (site or (origin and urlsplit(origin).netloc != request.url.netloc)):
        raise HTTPException(403, "The form was sent from another site.")


async def form_sender(
    visit: Annotated[Visit, Depends(visitor)],
    _: Annotated[None, Depends(from_our_page)],
    csrf: Annotated[str, Form()] = "",
) -> Visit:
    if not hmac.compare_digest(digest(csrf), digest(visit.csrf)):
        raise HTTPException(403, "The form has expired. Load the page again.")
    return visit
