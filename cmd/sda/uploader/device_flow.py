"""Logging in at an OpenID provider with a browser that may be on another computer (RFC 8628)."""

import time
from collections.abc import Callable

import httpx2
from authlib.common.security import generate_token
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oauth2.rfc8628 import DEVICE_CODE_GRANT_TYPE

from sda_common.errors import SdaError, describe
from sda_common.settings import is_private

_USUAL_SECONDS_BETWEEN_POLLS = 5


def access_token(issuer: str, client_id: str, tell: Callable[[str], object]) -> str:
    """`tell` is given the sentence that sends the user to their browser."""
    try:
        with httpx2.Client(timeout=30) as http:
            return _access_token(http, issuer, client_id, tell)
    except (httpx2.HTTPError, ValueError, KeyError) as error:
        raise SdaError(f"Cannot log in at {issuer}: {describe(error)}") from error


def _access_token(http: httpx2.Client, issuer: str, client_id: str, tell: Callable[[str], object]) -> str:
    provider = http.get(f"{issuer}/.well-known/openid-configuration").raise_for_status().json()
    begin_at, poll_at = provider.get("device_authorization_endpoint"), provider["token_endpoint"]
    if not (begin_at and is_private(begin_at) and is_private(poll_at)):
        raise SdaError(f"{issuer} has no device flow. Log in to the node's dashboard, and make a token there.")

    verifier = generate_token(64)
    challenge = {"code_challenge": create_s256_code_challenge(verifier), "code_challenge_method": "S256"}
    begun = http.post(begin_at, data={"client_id": client_id, "scope": "openid", **challenge}).raise_for_status().json()
    page = begun.get("verification_uri_complete") or begun["verification_uri"]
    tell(f"Open {page} in a browser, and confirm the code {begun['user_code']}")

    question = {"grant_type": DEVICE_CODE_GRANT_TYPE, "device_code": begun["device_code"], "code_verifier": verifier}
    pause, deadline = begun.get("interval", _USUAL_SECONDS_BETWEEN_POLLS), time.monotonic() + begun["expires_in"]
    while time.monotonic() < deadline:
        time.sleep(pause)
        match http.post(poll_at, data={"client_id": client_id, **question}).json():
            case {"access_token": str(token)}:
                return token
            case {"error": "slow_down"}:
                pause += _USUAL_SECONDS_BETWEEN_POLLS
            case {"error": error} if error != "authorization_pending":
                raise SdaError(f"The login was not completed: the provider says {error}.")
    raise SdaError("The code was not confirmed in time. Run `sda login` again.")
