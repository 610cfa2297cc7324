"""Credentials for the S3 inbox. They are made from a submitter's token, and end with it.

The secret key is computed from the session token, which only the client keeps, and a seed, which only the database has.
So neither a copy of the database nor a request in a proxy's log is enough to sign with.
"""

import hmac
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from joserfc import jwt
from joserfc.jwk import OctKey

from sda_common.actions.tokens import MOST_DAYS, digest, in_force
from sda_common.database.connection import Database
from sda_common.errors import SdaError
from sda_common.s3.access import S3Access, bucket_of

_URL = "SELECT s3_url FROM inbox_access"
# One that has expired stays for a while, so that its user is told what is wrong with it.
_CREATE = """
    WITH forgotten AS (DELETE FROM s3_credentials WHERE expires_at < now() - '30 days'::interval)
    INSERT INTO s3_credentials (sha256, token, seed, expires_at) VALUES ($1, $2, $3, $4)
"""
_FIND = """
    SELECT username, seed, revoked_at IS NULL AND s3_credentials.expires_at > now() AS is_in_force
    FROM s3_credentials JOIN tokens ON tokens.sha256 = token WHERE s3_credentials.sha256 = $1
"""


@dataclass(frozen=True)
class Credentials:
    user: str
    secret_key: str = field(repr=False)
    is_in_force: bool


async def create(database: Database, token_sha256: bytes) -> S3Access:
    token = await in_force(database, token_sha256)
    if not (token and token.user):
        raise SdaError("Only a submitter's token leads to an inbox. Run `sda login`.")
    if not (url := await database.fetchval(_URL)):
        raise SdaError("This node has no S3 inbox. Upload by SFTP, or ask its helpdesk.")
    expires_at, seed = token.expires_at or datetime.now(UTC) + timedelta(MOST_DAYS), secrets.token_bytes(32)
    # sda-cli insists on a JWT, to read when it expires. The node knows the token by its hash, not by its signature.
    claims = {"sub": token.user, "exp": int(expires_at.timestamp()), "jti": secrets.token_hex(32)}
    session_token = jwt.encode({"alg": "HS256"}, claims, OctKey.generate_key())
    await database.execute(_CREATE, digest(session_token), token_sha256, seed, expires_at)
    return S3Access(
        url=url,
        bucket=bucket_of(token.user),
        secret_key=_secret_key(seed, session_token),
        session_token=session_token,
        expires_at=expires_at,
    )


async def find(database: Database, session_token: str) -> Credentials | None:
    for user, seed, is_in_force in await database.fetch(_FIND, digest(session_token)):
        return Credentials(user, _secret_key(seed, session_token), is_in_force)
    return None


def _secret_key(seed: bytes, session_token: str) -> str:
    return hmac.digest(seed, session_token.encode(), "sha256").hex()
