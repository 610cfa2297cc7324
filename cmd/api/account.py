"""The part of the JSON API by which an uploader logs in and finds the inbox."""

import base64
from typing import Annotated, Self

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from pydantic import BaseModel, Field, SecretStr, model_validator

from api import access
from api.dashboard.pages import download
from api.node import TheNode
from sda_common.actions import s3_credentials, tokens
from sda_common.actions.tokens import NewToken, Token
from sda_common.json_limits import StrictModel
from sda_common.reports import inboxes
from sda_common.s3.access import S3Access

router = APIRouter()


class Info(BaseModel):
    """sda-cli reads the first four fields. Each is empty if the node has no such thing."""

    public_key: str
    """The whole key file, in Base64."""
    inbox_uri: str
    oidc_uri: str
    client_id: str
    standalone: bool


class Login(StrictModel):
    """Either a user and a password, or an access token from the node's OpenID provider."""

    user: str | None = None
    password: SecretStr | None = None
    access_token: SecretStr | None = None
    name: str = Field(description="What to call the new token.")
    days: int = Field(tokens.USUAL_DAYS, ge=1, le=tokens.MOST_DAYS)

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if bool(self.user and self.password) == bool(self.access_token):
            raise ValueError("give either a user and a password, or an access token")
        return self


@router.get("/info")
async def info(node: TheNode) -> Info:
    """Needs no token."""
    inbox, openid = await inboxes.access(node.database), node.logins.provider and node.logins.provider.settings
    return Info(
        public_key=base64.b64encode((inbox.public_key or "").encode()).decode(),
        inbox_uri=inbox.s3_url or "",
        oidc_uri=openid.issuer.rstrip("/") if openid else "",
        client_id=(openid.device_client_id or openid.client_id) if openid else "",
        standalone=bool(node.mode.standalone),
    )


@router.get("/archive.pub", response_class=Response)
async def public_key(node: TheNode) -> Response:
    """The key to encrypt for. Needs no token."""
    if key := (await inboxes.access(node.database)).public_key:
        return download("archive.pub", key)
    raise HTTPException(503, "The node has not published a key yet.")


@router.post("/api/login", status_code=201)
async def log_in(node: TheNode, request: Request, login: Login) -> NewToken:
    """Make a submitter's token. Needs no token."""
    if login.user and login.password:
        user = await node.logins.by_password(request, login.user, login.password.get_secret_value())
    else:
        token = login.access_token.get_secret_value() if login.access_token else ""
        user = await node.logins.by_provider(request, node.logins.require_provider().user_of_access_token(token))
    return await tokens.create_own(node.database, user, login.name, login.days)


@router.post("/api/logout")
async def log_out(node: TheNode, token: Annotated[Token, Depends(access.uploader)]) -> Token:
    """Revoke the token that the request comes with."""
    await tokens.revoke(node.database, token.name, token.actor)
    return token


@router.post("/api/s3-credentials", status_code=201, dependencies=[Depends(access.uploader)])
async def make_s3_credentials(node: TheNode, sha256: Annotated[bytes, Depends(access.bearer_sha256)]) -> S3Access:
    """They expire with the token, and revoking it ends them."""
    return await s3_credentials.create(node.database, sha256)
