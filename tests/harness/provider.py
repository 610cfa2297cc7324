"""A real OpenID provider: Glewlwyd, as Debian builds it. `.ci/run` unpacks that into the virtual environment."""

import shutil
import sqlite3
import sys
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from joserfc.jwk import RSAKey

from sda.local.home import HOST
from sda.local.supervisor import Program
from sda.output_file import write_private
from tests.harness.waiting import eventually

ROOT = Path(sys.prefix) / "glewlwyd"
PASSWORD = "at-the-provider"
WEB_CLIENT, DEVICE_CLIENT, OTHER_CLIENT = "dashboard", "command", "another-service"

_MODULES = {"user": "user", "client": "client", "user_auth_scheme": "scheme", "plugin": "plugin"}


@dataclass
class Provider:
    url: str
    key: RSAKey

    @property
    def issuer(self):
        return f"{self.url}/api/oidc"

    @property
    def settings(self):
        """For the node."""
        client = {"CLIENT_ID": WEB_CLIENT, "CLIENT_SECRET": PASSWORD, "DEVICE_CLIENT_ID": DEVICE_CLIENT}
        return {f"SDA_OIDC_{name}": value for name, value in (client | {"ISSUER": self.issuer}).items()}

    @asynccontextmanager
    async def logged_in(self, name, password=PASSWORD):
        """This makes the calls that the provider's own login page makes."""
        jar = aiohttp.CookieJar(unsafe=True)
        async with aiohttp.ClientSession(cookie_jar=jar, raise_for_status=True) as http:
            await http.post(f"{self.url}/api/auth/", json={"username": name, "password": password})
            yield http

    async def add_user(self, name):
        async with self.logged_in("admin", "password") as http:
            await http.post(f"{self.url}/api/user/", json={"username": name, "password": PASSWORD, "scope": ["openid"]})
        async with self.logged_in(name) as http:
            for client in (WEB_CLIENT, DEVICE_CLIENT, OTHER_CLIENT):
                await http.put(f"{self.url}/api/auth/grant/{client}", json={"scope": "openid"})

    async def confirm(self, name, page):
        """As the user does in a browser, for the device flow."""
        async with self.logged_in(name) as http, http.get(f"{page}&g_continue", allow_redirects=False) as response:
            assert "deviceComplete" in response.headers["Location"]

    async def access_token(self, name, client=DEVICE_CLIENT):
        async with aiohttp.ClientSession(raise_for_status=True) as http:
            begun = await http.post(
                f"{self.issuer}/device_authorization", data={"client_id": client, "scope": "openid"}
            )
            begun = await begun.json()
            await self.confirm(name, begun["verification_uri_complete"])
            grant = {"grant_type": "urn:ietf:params:oauth:grant-type:device_code", "device_code": begun["device_code"]}
            return (await (await http.post(f"{self.issuer}/token", data=grant | {"client_id": client})).json())[
                "access_token"
            ]

    async def set_up(self, redirect_uri):
        parameters = {
            "iss": self.issuer,
            "jwt-type": "rsa",
            "jwt-key-size": "256",
            "key": self.key.as_pem(private=True).decode(),
            "cert": self.key.as_pem(private=False).decode(),
            "access-token-duration": 3600,
            "refresh-token-duration": 3600,
            "code-duration": 600,
            "auth-type-code-enabled": True,
            "auth-type-device-enabled": True,
            "device-authorization-expiration": 600,
            "device-authorization-interval": 1,
            "pkce-allowed": True,
            "allow-non-oidc": True,
            "jwks-show": True,
        }
        web = {"client_id": WEB_CLIENT, "confidential": True, "password": PASSWORD, "redirect_uri": [redirect_uri]}
        web |= {"authorization_type": ["code"], "token_endpoint_auth_method": ["client_secret_basic"]}
        devices = [
            {"client_id": name, "authorization_type": ["device_authorization"]}
            for name in (DEVICE_CLIENT, OTHER_CLIENT)
        ]
        async with self.logged_in("admin", "password") as http:
            plugin = {"module": "oidc", "name": "oidc", "display_name": "oidc", "parameters": parameters}
            await http.post(f"{self.url}/api/mod/plugin/", json=plugin)
            for client in (web, *devices):
                await http.post(f"{self.url}/api/client/", json=client | {"enabled": True})


@asynccontextmanager
async def provider_for(rig):
    """Runs it, and the node's API and inbox with its settings."""
    assert ROOT.exists(), "unpack Debian's package glewlwyd, as .ci/run does"
    write_private((folder := rig.node.path / "provider") / "pages/login.html", "Its own pages are not installed.")
    with closing(sqlite3.connect(folder / "database")) as database:
        database.executescript((ROOT / "usr/share/dbconfig-common/data/glewlwyd/install/sqlite3").read_text())
    provider = Provider(f"http://{HOST}:{rig.node.home.port('provider')}", RSAKey.generate_key())
    options = {
        "bind_address": HOST,
        "external_url": provider.url,
        "login_url": "login.html",
        "static_files_path": f"{folder}/pages/",
        "api_prefix": "api",
        "log_mode": "console",
        "admin_scope": "g_admin",
        "profile_scope": "g_profile",
        "hash_algorithm": "SHA512",
        "user_middleware_module_path": folder,
        **{f"{kind}_module_path": ROOT / "usr/lib/glewlwyd" / name for kind, name in _MODULES.items()},
    }
    lines = [f'{name}="{value}"' for name, value in options.items()]
    lines += [f"port={rig.node.home.port('provider')}", "cookie_secure=0"]
    lines.append('static_files_mime_types=({extension=".html"; mime_type="text/html"})')
    lines.append(f'database={{type="sqlite3"; path="{folder / "database"}"}}')
    (folder / "settings").write_text("\n".join(lines) + "\n")

    await rig.supervisor.start("provider", Program([ROOT / "usr/bin/glewlwyd", "-c", folder / "settings"], {}))
    try:
        await eventually(lambda: _answers(provider.url))
        await provider.set_up(f"{rig.node.env['SDA_API_URL']}/oidc/login")
        async with rig.changed("api", "inbox", **provider.settings):
            yield provider
    finally:
        await rig.supervisor.stop("provider")
        shutil.rmtree(folder)


async def _answers(url):
    try:
        async with aiohttp.request("GET", f"{url}/config") as response:
            return response.ok
    except aiohttp.ClientConnectionError:
        return False
