"""The dashboard without a browser."""

import html
import re
from contextlib import asynccontextmanager
from uuid import uuid4

import aiohttp
from yarl import URL

from sda_common.actions import tokens


class Visitor:
    def __init__(self, http, token, name):
        self.http, self.token, self.name = http, token, name

    async def request(self, method, path, **options):
        async with self.http.request(method, URL(path, encoded=True), **options) as response:
            return response.status, await response.text()

    async def page(self, path):
        status, text = await self.request("GET", path)
        assert status == 200, text
        return text

    async def text(self, path):
        """As a person reads it."""
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", await self.page(path))).split())

    async def form(self, path, action):
        """The address and the hidden fields of the form on a page whose address has this text."""
        found = re.search(
            rf'<form method="post" action="([^"]*{action}[^"]*)"(.*?)</form>', await self.page(path), re.S
        )
        fields = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', found[2])
        return html.unescape(found[1]), {name: html.unescape(value) for name, value in fields}

    async def api(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.token}"}
        async with self.http.request(method, URL(f"/api/{path}", encoded=True), json=body, headers=headers) as response:
            return response.status, await response.json()


@asynccontextmanager
async def visiting(rig, role, user=None):
    token = await tokens.create(rig.database, name := uuid4().hex, role, "test", user)
    async with aiohttp.ClientSession(rig.node.env["SDA_API_URL"], cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
        (await http.post("/login", data={"token": token}, allow_redirects=False)).release()
        yield Visitor(http, token, name)
