"""An OpenID provider, such as Life Science Login. A user's name at the node is the provider's `sub`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx2
import structlog
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc import jwt
from joserfc.errors import ExpiredTokenError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from sda_common.errors import NotAccepted, Outage, TokenExpired
from sda_common.logins.openid import CodeFlow, OpenIdSettings
from sda_common.logins.passwords import has_a_folder
from sda_common.storage.layout import InboxLayout

log = structlog.get_logger()

_PUBLIC_KEY_ALGORITHMS = [kind + bits for kind in ("RS", "PS", "ES") for bits in ("256", "384", "512")]
_SECONDS_TO_KEEP_KEYS = 3600
_SECONDS_BETWEEN_FETCHES = 60
_SECONDS_OF_CLOCK_SKEW = 30


class Provider:
    def __init__(self, settings: OpenIdSettings, layout: InboxLayout) -> None:
        self.settings = settings
        self._layout = layout
        self._keys_fetched_at = time.monotonic()
        self._client: Any = OAuth().register(
            "provider",
            client_id=settings.client_id,
            client_secret=settings.client_secret and settings.client_secret.get_secret_value(),
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": "openid",
                "code_challenge_method": "S256",
                "verify": settings.tls_context() or True,
                "timeout": 10,
            },
        )

    async def check(self) -> None:
        with _asking():
            await self._keys(0)

    async def login_page(self, flow: CodeFlow) -> str:
        with _asking():
            return str((await self._client.create_authorization_url(**vars(flow)))["url"])

    async def user_of_code(self, code: str, flow: CodeFlow) -> str:
        with _asking():
            token = await self._client.fetch_access_token(
                flow.redirect_uri, code=code, code_verifier=flow.code_verifier
            )
            claims = await self._client.parse_id_token(token, flow.nonce)
        return self._user_in(claims or {})

    async def user_of_access_token(self, token: str) -> str:
        """The token has to be a JWT that the provider has given to one of the node's own clients."""
        with _asking():
            issuer = (await self._client.load_server_metadata())["issuer"]
            claims = await self._verified_claims(token)
            required = jwt.JWTClaimsRegistry(
                leeway=_SECONDS_OF_CLOCK_SKEW, iss={"essential": True, "value": issuer}, exp={"essential": True}
            )
            required.validate(claims)
        audience = claims.get("aud")
        clients = [
            claims.get("client_id"),
            claims.get("azp"),
            *(audience if isinstance(audience, list) else [audience]),
        ]
        if not any(ours in clients for ours in (self.settings.client_id, self.settings.device_client_id) if ours):
            raise NotAccepted("The token was issued for another service.")
        return self._user_in(claims)

    async def _verified_claims(self, token: str) -> dict[str, Any]:
        registry = JWSRegistry(algorithms=_PUBLIC_KEY_ALGORITHMS, strict_check_header=False)
        try:
            return jwt.decode(token, await self._keys(_SECONDS_TO_KEEP_KEYS), registry=registry).claims
        except InvalidKeyIdError:  # the provider may have a new key
            return jwt.decode(token, await self._keys(_SECONDS_BETWEEN_FETCHES), registry=registry).claims

    async def _keys(self, oldest_seconds: float) -> KeySet:
        if is_stale := time.monotonic() > self._keys_fetched_at + oldest_seconds:
            self._keys_fetched_at = time.monotonic()
        return KeySet.import_key_set(await self._client.fetch_jwk_set(force=is_stale))

    def _user_in(self, claims: dict[str, Any]) -> str:
        user = claims.get("sub")
        if not (isinstance(user, str) and has_a_folder(self._layout, user)):
            raise NotAccepted("The provider's name for you cannot be a user's name here. Contact the helpdesk.")
        return user


@contextmanager
def _asking() -> Iterator[None]:
    """The libraries' own texts may quote a token."""
    try:
        yield
    except httpx2.HTTPError as error:
        raise Outage(f"cannot use the OpenID provider: {type(error).__name__}") from None
    except ExpiredTokenError:
        raise TokenExpired("The token has expired. Log in again.") from None
    except (AuthlibBaseError, JoseError, ValueError) as error:
        log.warning("an OpenID login was not confirmed", code=getattr(error, "error", None))  # such as invalid_client
        raise NotAccepted("The login could not be confirmed with the provider. Log in again.") from None
