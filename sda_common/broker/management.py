"""RabbitMQ's management API, for what AMQP cannot tell or do."""

import asyncio
import base64
import json
import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote

from sda_common.broker.connection import BrokerSettings
from sda_common.errors import Misconfigured, Outage, describe


class Management:
    def __init__(self, settings: BrokerSettings) -> None:
        self._settings = settings
        self.vhost = settings.address.path[1:] or "/"

    async def request(self, path: str, body: object = None, method: str | None = None) -> Any:
        """`{vhost}` in the path stands for ours."""
        return await asyncio.to_thread(self._request, path.format(vhost=quote(self.vhost, safe="")), body, method)

    def _request(self, path: str, body: object, method: str | None) -> Any:
        settings, setting = self._settings, self._settings.variable("management_url")
        if not settings.management_url:
            raise Misconfigured(setting, "is not set")
        login = base64.b64encode(f"{settings.address.user}:{settings.address.password}".encode()).decode()
        url, data = (
            f"{str(settings.management_url).rstrip('/')}/api/{path}",
            None if body is None else json.dumps(body).encode(),
        )
        request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
        request.add_unredirected_header("Authorization", f"Basic {login}")
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=settings.tls_context())
        try:
            with urllib.request.build_opener(*handlers).open(request, timeout=30 if data else 5) as response:
                return json.loads(response.read() or "null")
        except HTTPError as error:
            with error:
                answer = f"/api/{path} answered {error.code}: {error.read(500).decode(errors='replace')}"
            raise Misconfigured(setting, answer) if error.code < 500 else Outage(answer) from error
        except (OSError, HTTPException, ValueError) as error:
            raise Outage(f"cannot reach the management API: {describe(error)}") from error
