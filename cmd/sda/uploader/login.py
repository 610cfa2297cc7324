"""Getting a token from a node, and S3 credentials with it."""

import json
import os
import re
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sda.uploader import stored_login
from sda.uploader.client import Client, ClientSettings, Refused, settings_of_login
from sda_common.errors import SdaError, SettingError
from sda_common.s3.access import S3Access
from sda_common.settings import TlsSettings


def client_for(url: str) -> Client:
    """One that has no token yet. It repeats nothing, since each try of a password counts."""
    tls = {name: os.path.abspath(path) for name, path in os.environ.items() if name.startswith("SDA_API_TLS_") and path}
    address = url.strip() if "://" in url else f"https://{url.strip()}"
    try:
        return Client(ClientSettings.load(environment={"SDA_API_URL": address} | tls), patience_seconds=0)
    except SettingError as error:
        raise SdaError(str(error).replace("SDA_API_URL", url, 1)) from None


def with_password(client: Client, user: str, password: str, days: int) -> dict[str, Any]:
    return _log_in(client, {"user": user, "password": password}, days)


def with_provider(client: Client, days: int, tell: Callable[[str], object]) -> dict[str, Any]:
    from sda.uploader import device_flow  # whose libraries would slow the start of every upload

    info = client.call("/info")
    if not info["oidc_uri"]:
        raise SdaError("This node has no login through the browser. Add --user with your Central EGA user name.")
    return _log_in(client, {"access_token": device_flow.access_token(info["oidc_uri"], info["client_id"], tell)}, days)


def log_out(patience_seconds: float = 3) -> str:
    """Returns the node's address."""
    if not (stored := stored_login.read()):
        raise SdaError("You are not logged in.")
    client = Client(ClientSettings.load(environment=stored), patience_seconds)
    try:
        client.call("logout", b"")
    except Refused as refusal:
        if refusal.status != 401:  # it has expired already
            raise
    stored_login.path().unlink()
    return client.settings.address


def s3_access(patience_seconds: float = 3) -> tuple[Client, S3Access]:
    """A token in the environment comes first. But an operator's has no inbox, so then the login counts."""
    client = Client(None, patience_seconds)
    try:
        return client, S3Access(**client.call("s3-credentials", b""))
    except Refused as refusal:
        if refusal.status != 403 or not (settings := settings_of_login()):
            raise
    return (client := Client(settings, patience_seconds)), S3Access(**client.call("s3-credentials", b""))


def _log_in(client: Client, proof: dict[str, str], days: int) -> dict[str, Any]:
    """Stores the token, and returns all but that."""
    computer = re.sub(r"[^\w.-]", "-", socket.gethostname())[:40]
    request = proof | {"name": f"sda login on {computer} {secrets.token_hex(2)}", "days": days}
    made: dict[str, Any] = client.call("login", json.dumps(request).encode())
    settings = client.settings
    given = {"url": settings.address, "token": made.pop("token")} | settings.model_dump(
        include=set(TlsSettings.model_fields)
    )
    with suppress(SdaError):  # the token that is being replaced is of no more use
        log_out(patience_seconds=0)
    stored_login.write({settings.variable(name): str(value) for name, value in given.items() if value})
    return made
