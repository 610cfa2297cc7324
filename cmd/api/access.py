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
from sda_common.states import Role

COOKIE = "sda_session"
SESSION_LENGTH = timedelta(hours=12)

_OPEN = "INSERT INTO sessions (sha256, token, expires) VALUES ($1, $2, now() + $3)"
_CLOSE = "DELETE FROM sessions WHERE sha256 = $1 OR expires < now()"
_TOKEN_OF = "SELECT token FROM sessions WHERE sha256 = $1 AND expires > now()"

_bearer = HTTPBearer(auto_error=False, description="A token from `sda tokens create`.")


async def anybody(node: TheNode, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> Token:
    if given and (token := await tokens.in_force(node.database, digest(given.credentials))):
        return token
    raise HTTPException(401, "This needs a token from `sda tokens create`.", {"WWW-Authenticate": "Bearer"})


async def viewer(token: Annotated[Token, Depends(anybody)]) -> Token:
    if token.role not in (Role.VIEWER, Role.OPERATOR):
        raise HTTPException(403, "A submitter sees only their own files and jobs.")
    return token


async def submitter(token: Annotated[Token, Depends(anybody)]) -> Token:
    if token.role not in (Role.SUBMITTER, Role.OPERATOR):
        raise HTTPException(403, "This needs a token with the role submitter or operator.")
    return token


async def operator(token: Annotated[Token, Depends(anybody)]) -> Token:
    if token.role != Role.OPERATOR:
        raise HTTPException(403, "This needs a token with the role operator.")
    return token


@dataclass(frozen=True)
class Visit:
    token: Token
    secret: str

    @property
    def csrf(self) -> str:
        return hmac.digest(self.secret.encode(), b"csrf", "sha256").hex()


async def log_in(database: Database, token_secret: str) -> str | None:
    """The secret of a new session, if the token is in force."""
    if not await tokens.in_force(database, digest(token_secret)):
        return None
    secret = secrets.token_hex(32)
    await database.execute(_CLOSE, None)
    await database.execute(_OPEN, digest(secret), digest(token_secret), SESSION_LENGTH)
    return secret


async def log_out(database: Database, visit: Visit) -> None:
    await database.execute(_CLOSE, digest(visit.secret))


async def visitor(node: TheNode, request: Request) -> Visit:
    secret = request.cookies.get(COOKIE)
    sha256 = await node.database.fetchval(_TOKEN_OF, digest(secret)) if secret else None
    if secret and sha256 and (token := await tokens.in_force(node.database, sha256)):
        return Visit(token, secret)
    wanted = f"{request.url.path}?{request.url.query}".rstrip("?") if request.method == "GET" else "/"
    raise HTTPException(303, "Log in first.", {"Location": f"/login?{urlencode({'then': wanted})}"})


async def viewing_visitor(visit: Annotated[Visit, Depends(visitor)]) -> Visit:
    await viewer(visit.token)
    return visit


async def from_our_page(request: Request) -> None:
    """Also guards the login form, which has no session to tie a CSRF token to."""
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


async def form_operator(visit: Annotated[Visit, Depends(form_sender)]) -> Token:
    return await operator(visit.token)
