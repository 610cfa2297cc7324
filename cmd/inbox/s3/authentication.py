"""Whose request it is. Its session token has to be in force, and its signature right and recent."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl

from aiohttp import web
from cachetools import TTLCache

from inbox.s3.errors import S3Error
from sda_common.actions import s3_credentials
from sda_common.actions.s3_credentials import Credentials
from sda_common.database.connection import Database
from sda_common.errors import NotAccepted, TokenExpired
from sda_common.logins.openid import load_provider
from sda_common.s3.access import bucket_of
from sda_common.s3.signature import ALGORITHM, TIME_FORMAT, Signer, is_same
from sda_common.storage.layout import InboxLayout

_AUTHORIZATION = re.compile(
    rf"{ALGORITHM} Credential=(?P<access_key>[^/]+)/\d{{8}}/(?P<region>[^/]*)/s3/aws4_request, ?"
    r"SignedHeaders=(?P<headers>[^,]+), ?Signature=(?P<signature>[0-9a-f]{64})"
)
_MOST_SKEW = timedelta(minutes=15)
_SECONDS_TO_TRUST = 2  # and so for a revoked token to go on working
_SECONDS_TO_ASK = 10
_GET_NEW_ONES = "Get a new configuration from the node's dashboard, or with `sda login` and `sda s3-config`."


@dataclass(frozen=True)
class Signed:
    user: str
    signer: Signer
    signature: str
    """The signatures of a body's chunks go on from this one."""


def names_of(user: str) -> tuple[str, ...]:
    """What a user's bucket and access key may be called. After `sda-cli login`, they are the user's name as it is."""
    return bucket_of(user), user.replace("@", "_"), user


def query_of(request: web.BaseRequest) -> list[tuple[str, str]]:
    return parse_qsl(request.raw_path.partition("?")[2], keep_blank_values=True, errors="surrogateescape")


class Authenticator:
    def __init__(self, database: Database, layout: InboxLayout, environment: Mapping[str, str]) -> None:
        self._database = database
        self._known: TTLCache[str, Credentials] = TTLCache(1000, _SECONDS_TO_TRUST)
        self._provider = load_provider(environment, layout)

    async def check(self, request: web.BaseRequest) -> Signed:
        headers = request.headers
        if not (given := _AUTHORIZATION.fullmatch(headers.get("Authorization", ""))):
            raise S3Error("AccessDenied", f"The request needs a signature of version 4 in its headers. {_GET_NEW_ONES}")
        signed = {name: ",".join(headers.getall(name, [])) for name in given["headers"].split(";")}
        for name in sorted({"host", "x-amz-content-sha256", *map(str.lower, headers)} - signed.keys()):
            if name == "host" or name.startswith("x-amz-"):
                raise S3Error("AccessDenied", f"The header {name} has to be signed.")
        _require_recent(time := headers.get("x-amz-date", ""))

        credentials = await self._credentials_of(headers.get("x-amz-security-token", ""))
        if given["access_key"] not in names_of(credentials.user):
            raise S3Error("InvalidAccessKeyId", f"The access key does not go with the session token. {_GET_NEW_ONES}")
        signer = Signer(credentials.secret_key or given["access_key"], time, given["region"])
        signature = signer.of_request(request.method, request.raw_path.partition("?")[0], query_of(request), signed)
        if not is_same(signature, given["signature"]):
            advice = "Check the secret key. If it is right, a proxy has changed the request: tell the helpdesk."
            raise S3Error("SignatureDoesNotMatch", f"The request's signature is wrong. {advice}")
        return Signed(credentials.user, signer, signature)

    async def _credentials_of(self, token: str) -> Credentials:
        if not token:
            raise S3Error("InvalidAccessKeyId", f"The request has no session token. {_GET_NEW_ONES}")
        if not (credentials := self._known.get(token)):
            async with asyncio.timeout(_SECONDS_TO_ASK):
                credentials = await s3_credentials.find(self._database, token) or await self._from_provider(token)
            self._known[token] = credentials
        if not credentials.is_in_force:
            raise S3Error("ExpiredToken", f"The credentials have expired or have been revoked. {_GET_NEW_ONES}")
        return credentials

    async def _from_provider(self, token: str) -> Credentials:
        """`sda-cli login` uses the provider's access token as it is, and the access key as the secret key."""
        try:
            if self._provider:
                return Credentials(await self._provider.user_of_access_token(token), "", is_in_force=True)
        except TokenExpired as error:
            raise S3Error("ExpiredToken", str(error)) from None
        except NotAccepted:
            pass
        raise S3Error("InvalidToken", f"The node does not know the session token. {_GET_NEW_ONES}")


def _require_recent(text: str) -> None:
    try:
        skew = abs(datetime.strptime(text, TIME_FORMAT).replace(tzinfo=UTC) - datetime.now(UTC))
    except ValueError:
        raise S3Error("AccessDenied", "The request needs the header x-amz-date.") from None
    if skew > _MOST_SKEW:
        raise S3Error("RequestTimeTooSkewed", "Your computer's clock is more than 15 minutes off. Set it right.")
