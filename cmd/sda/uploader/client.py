"""The node's API, for those who have only a token."""

import json
import math
import os
import ssl
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

import urllib3
from cachetools.func import ttl_cache
from pydantic import Field, HttpUrl, SecretStr
from pydantic_settings import SettingsConfigDict
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from sda.uploader import stored_login
from sda_common.errors import Outage, SdaError, SettingError, describe
from sda_common.settings import TlsSettings, has_variable, is_private

_SECONDS_TO_ANSWER = 120
_ATTEMPTS_BEFORE_TELLING = 5
_LARGEST_PAGE = 10_000


class ClientSettings(TlsSettings):
    model_config = SettingsConfigDict(env_prefix="SDA_API_")

    url: HttpUrl = Field(description="The API's address. It must be `https://`, except on loopback.")
    token: SecretStr | None = Field(None, description="A token. Without one, that of `sda login` is used.")

    @property
    def uses_tls(self) -> bool:
        return self.url.scheme == "https"

    @property
    def address(self) -> str:
        return str(self.url).rstrip("/")

    def check(self) -> None:
        if not is_private(str(self.url)):
            raise SettingError(self.variable("url"), "must be https://, or the token would travel in the clear")
        super().check()


class Refused(SdaError):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


def settings_of_login() -> ClientSettings | None:
    """Those that `sda login` has stored, unless SDA_API_URL names another node."""
    if not (stored := stored_login.read()):
        return None
    tls = {name: value for name, value in os.environ.items() if name.startswith("SDA_API_TLS_")}
    settings = ClientSettings.load(environment=stored | tls)
    return None if has_variable("SDA_API_URL") and ClientSettings.load().url != settings.url else settings


def connections(url: str, tls: ssl.SSLContext | None, size: int = 1) -> urllib3.PoolManager:
    """They go through the proxy that the environment names, if they use TLS."""
    timeout = urllib3.Timeout(connect=30, read=_SECONDS_TO_ANSWER)
    options: dict[str, Any] = {"maxsize": size, "retries": False, "timeout": timeout}
    if url.startswith("https:"):
        options["ssl_context"] = tls or ssl.create_default_context()
        proxy = urllib.request.getproxies().get("https")
        if proxy and not urllib.request.proxy_bypass(urllib3.util.parse_url(url).host or ""):
            login = urllib3.make_headers(proxy_basic_auth=urllib3.util.parse_url(proxy).auth)
            return urllib3.ProxyManager(proxy, proxy_headers=login, **options)
    return urllib3.PoolManager(**options)


def unreachable(url: str, error: urllib3.exceptions.HTTPError) -> SdaError:
    """A certificate that is not trusted does not get better by waiting."""
    cause = error.__cause__ or error
    is_untrusted = any(isinstance(each, ssl.SSLCertVerificationError) for each in (cause, *error.args))
    return (SdaError if is_untrusted else Outage)(f"Cannot use {url}: {describe(cause)}")


def patiently(seconds: float, last_success: Callable[[], float] = lambda: -math.inf) -> Retrying:
    """Repeats a call through an outage. The time counts from the first failure, since a call itself may take hours.

    It starts anew at the `last_success` of any other call, by the monotonic clock.
    """
    first_failure: dict[RetryCallState, float] = {}

    def has_waited_enough(state: RetryCallState) -> bool:
        since = max(first_failure.setdefault(state, time.monotonic()), last_success())
        return time.monotonic() - since >= seconds

    retry, wait = retry_if_exception_type(Outage), wait_exponential(0.25, max=5)
    return Retrying(retry=retry, stop=has_waited_enough, wait=wait, before_sleep=_tell_of_waiting, reraise=True)


def _tell_of_waiting(state: RetryCallState) -> None:
    if state.attempt_number == _ATTEMPTS_BEFORE_TELLING and state.outcome:
        _say_once(f"Waiting for the node: {describe(state.outcome.exception() or Outage())}")


@ttl_cache(ttl=60)  # each of an upload's threads has the same to say
def _say_once(line: str) -> None:
    print(line, file=sys.stderr)


class Client:
    def __init__(self, settings: ClientSettings | None = None, patience_seconds: float = 3) -> None:
        """By default with SDA_API_URL and SDA_API_TOKEN, or else with what `sda login` has stored."""
        settings = settings or (ClientSettings.load() if has_variable("SDA_API_TOKEN") else settings_of_login())
        if not settings:
            raise SdaError("You are not logged in. Run `sda login URL`, or set SDA_API_URL and SDA_API_TOKEN.")
        self.settings = settings
        self._patience_seconds = patience_seconds
        self._connections = connections(settings.address, settings.tls_context())

    def call(self, path: str, body: bytes | None = None, idempotency_key: str | None = None) -> Any:
        """A path under /api/, unless it starts with a slash. A body that must take effect only once needs a key."""
        url = self.settings.address + (path if path.startswith("/") else f"/api/{path}")
        headers = {"Content-Type": "application/json"}
        if idempotency_key:
            headers["Idempotency-Key"] = idempotency_key
        if self.settings.token:
            headers["Authorization"] = f"Bearer {self.settings.token.get_secret_value().strip()}"
        return patiently(self._patience_seconds)(self._call_once, url, body, headers)

    def pages(
        self, path: str, query: Mapping[str, object], limit: int | None = None, offset: int = 0, within: str = ""
    ) -> Iterator[Any]:
        """The items of a list, which is the answer itself or lies `within` one of its fields."""
        given, count = {name: value for name, value in query.items() if value is not None}, 0
        while size := min(limit - count if limit else _LARGEST_PAGE, _LARGEST_PAGE):
            paging = {"limit": size, "offset": offset + count}
            answer = self.call(f"{path}?{urlencode(given | paging, errors='replace')}")
            yield from (items := answer[within] if within else answer)
            if len(items) < size:
                return
            count += size

    def _call_once(self, url: str, body: bytes | None, headers: dict[str, str]) -> Any:
        try:
            response = self._connections.request("GET" if body is None else "POST", url, body, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            raise unreachable(url, error) from error
        is_ours = response.headers.get("Content-Type", "").startswith("application/json")
        if is_ours and response.status < 300:
            return json.loads(response.data)
        detail = json.loads(response.data).get("detail") if is_ours else f"{url} answered {response.status}."
        raise Outage(detail) if response.status >= 500 else Refused(response.status, detail)
