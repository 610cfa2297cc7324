"""The uploader's own page: how to reach the inbox, how full it is, and their tokens."""

import secrets
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response

from api import access
from api.dashboard.pages import Anybody, download, page, see
from api.node import Node, TheNode
from sda_common.actions import s3_credentials, tokens
from sda_common.errors import Outage, SdaError, describe
from sda_common.reports import inboxes
from sda_common.reports.lookup import NotFound
from sda_common.s3.access import bucket_of

router = APIRouter(include_in_schema=False)

Sender = Annotated[access.Visit, Depends(access.form_sender)]


@router.get("/upload")
async def show(node: TheNode, request: Request, visit: Anybody) -> Response:
    return await _page(node, request, visit) if visit.token.user else see("/")


@router.post("/upload/tokens")
async def make_token(
    node: TheNode, request: Request, visit: Sender, name: Annotated[str, Form()] = "", days: Annotated[int, Form()] = 0
) -> Response:
    if visit.token_sha256:
        raise HTTPException(403, "A token cannot make another. Log in as yourself.")
    try:
        made = await tokens.create_own(node.database, _user_of(visit), name.strip(), days)
    except Outage:
        raise
    except SdaError as error:
        return await _page(node, request, visit, refusal=describe(error))
    return await _page(node, request, visit, made=made)


@router.post("/upload/tokens/revoke")
async def revoke_token(node: TheNode, visit: Sender, name: Annotated[str, Form()]) -> Response:
    user = _user_of(visit)
    with suppress(NotFound):  # a second click
        await tokens.revoke(node.database, name, f"user {user}", user)
    return see("/upload")


@router.post("/upload/s3cmd.conf")
async def s3_configuration(node: TheNode, visit: Sender) -> Response:
    """It gets a token of its own, unless the session has one, so that it is listed and can be revoked."""
    sha256 = visit.token_sha256
    if not sha256:
        label = f"s3cmd {datetime.now(UTC):%Y-%m-%d} {secrets.token_hex(2)}"
        sha256 = tokens.digest(
            (await tokens.create_own(node.database, _user_of(visit), label, tokens.USUAL_DAYS)).token
        )
    return download("s3cmd.conf", (await s3_credentials.create(node.database, sha256)).for_s3cmd())


def _user_of(visit: access.Visit) -> str:
    if not visit.token.user:
        raise HTTPException(403, "This is for uploaders.")
    return visit.token.user


async def _page(
    node: Node, request: Request, visit: access.Visit, made: tokens.NewToken | None = None, refusal: str | None = None
) -> Response:
    user, inbox = _user_of(visit), await inboxes.access(node.database)
    return page(
        "upload",
        422 if refusal else 200,
        visit=visit,
        inbox=inbox,
        sftp=inbox.sftp_address and urlsplit(f"//{inbox.sftp_address}"),
        bucket=bucket_of(user),
        used=await inboxes.used_bytes(node.database, user),
        address=access.our_address(request),
        has_passwords=bool(node.logins.passwords),
        provider=node.logins.provider and node.logins.provider.settings.name,
        tokens=await tokens.of_user(node.database, user),
        usual_days=tokens.USUAL_DAYS,
        most_days=tokens.MOST_DAYS,
        made=made,
        refusal=refusal,
    )
