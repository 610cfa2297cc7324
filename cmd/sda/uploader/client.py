"""The node's API, for those who have only a token."""

import json
import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError

from pydantic import Field, HttpUrl, SecretStr
from pydantic_settings import SettingsConfigDict
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from sda_common.errors import Outage, SdaError, SettingError, describe
from sda_common.settings import TlsSettings, is_private


class ClientSettings(TlsSettings):
    model_config = SettingsConfigDict(env_prefix="SDA_API_")

    url: HttpUrl = Field(description="The API's address. It must be `https://`, except on loopback.")
    token: SecretStr = Field(description="A token from `sda tokens create`.")

    @property
    def uses_tls(self) -> bool:
        return self.url.scheme == "https"

    def check(self) -> None:
        if not is_private(str(self.url)):
            raise SettingError(self.variable("url"), "must be https://, or the token would travel in the clear")
        super().check()


class Client:
    def __init__(self) -> None:
        self._settings = settings = ClientSettings.load()
        proxies = urllib.request.ProxyHandler(None if settings.uses_tls else {})
        self._opener = urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=settings.tls_context()))

    @retry(retry=retry_if_exception_type(Outage), stop=stop_after_attempt(4), wait=wait_exponential(0.5), reraise=True)
    def call(self, path: str, body: bytes | None = None, idempotency_key: str | None = None) -> Any:
        """Repeats itself through a short outage, so a request with a body needs a key."""
        url = f"{str(self._settings.url).rstrip('/')}/api/{path}"
        headers = {"Content-Type": "application/json"} | (
            {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        )
        request = urllib.request.Request(url, body, headers)
        request.add_unredirected_header("Authorization", f"Bearer {self._settings.token.get_secret_value().strip()}")
        try:
            with self._opener.open(request, timeout=120) as response:
                return json.load(response)
        except HTTPError as error:
            with error:
                is_ours = error.headers.get_content_type() == "application/json"
                detail = json.load(error).get("detail") if is_ours else f"{url} answered {error.code}."
            raise (Outage if error.code >= 500 else SdaError)(detail) from None
        except (OSError, HTTPException, ValueError) as error:
            raise Outage(f"Cannot use {url}: {describe(error)}") from error
