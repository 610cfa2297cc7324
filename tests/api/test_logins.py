"""Logging in with a Central EGA password, and what an uploader can do with their own tokens."""

import asyncio
import base64
import re

import pytest

from sda_common.actions import tokens
from tests.api.test_api import call
from tests.harness.account import PASSWORD, Account
from tests.harness.waiting import eventually


@pytest.fixture
def account(posix, user, tmp_path):
    return Account(posix, user, tmp_path)


async def session_of(http, **login):
    """Returns what a form needs."""
    assert (await call(http, "POST", "/login", data=login))[0] == 303
    return {"csrf": re.search(r'name="csrf" value="(\w+)"', (await call(http, "GET", "/upload"))[1])[1]}


async def test_a_password_gives_a_submitters_session_and_is_recorded(posix, http, account, user):
    await session_of(http, username=f" {user} ", password=PASSWORD)
    assert [(await call(http, "GET", path))[0] for path in ("/files", "/stuck", "/archive")] == [200, 403, 403]
    [login] = await eventually(lambda: posix.database.fetch("SELECT * FROM logins WHERE username = $1", user))
    assert (login["method"], login["accepted"]) == ("web password", True)


async def test_the_form_and_the_api_share_sftps_limit_on_guesses(http, account, user):
    """The address is the one that the proxy in front has seen."""

    async def by_form(password, address="192.0.2.1"):
        login = {"username": user, "password": password}
        return (await call(http, "POST", "/login", data=login, headers={"X-Forwarded-For": address}))[0]

    async def by_api(password):
        login = {"user": user, "password": password, "name": "a"}
        return (await call(http, "POST", "/api/login", json=login, headers={"X-Forwarded-For": "192.0.2.1"}))[0]

    assert await asyncio.gather(*map(by_form, "abc"), *map(by_api, "de")) == [401] * 5
    assert [await by_form(PASSWORD), await by_api(PASSWORD), await by_form(PASSWORD, "192.0.2.2")] == [429, 429, 303]


async def test_an_uploader_makes_and_revokes_only_their_own_expiring_tokens(posix, http, account, user, viewer):
    form = await session_of(http, username=user, password=PASSWORD)
    _, page = await call(http, "POST", "/upload/tokens", data=form | {"name": "laptop", "days": 2})
    token = re.search("sda_[0-9a-f]{64}", page)[0]
    assert [(await call(http, "GET", path, token))[0] for path in ("/api/files", "/api/status")] == [200, 403]
    for wrong in ({"name": "laptop", "days": 2}, {"name": "a", "days": 91}, {"name": "a/b", "days": 2}):
        assert (await call(http, "POST", "/upload/tokens", data=form | wrong))[0] == 422

    await call(http, "POST", "/upload/tokens/revoke", data=form | {"name": "local"})
    assert await tokens.in_force(posix.database, tokens.digest((posix.node.path / "token").read_text().strip()))
    await posix.database.execute("UPDATE tokens SET expires_at = now() WHERE username = $1", user)
    assert (await call(http, "GET", "/api/files", token))[0] == 401

    _, page = await call(http, "POST", "/upload/tokens", data=form | {"name": "laptop", "days": 2})
    token = re.search("sda_[0-9a-f]{64}", page)[0]
    await call(http, "POST", "/upload/tokens/revoke", data=form | {"name": f"{user}/laptop"})
    assert (await call(http, "GET", "/api/files", token))[0] == 401


async def test_an_operator_can_end_all_of_a_users_logins(posix, http, account, user):
    await session_of(http, username=user, password=PASSWORD)
    for _ in range(2):
        await account.log_in()
    assert len(await tokens.of_user(posix.database, user)) == 1
    mistyped = await posix.sda("tokens", "revoke-user", user[1:])
    assert (mistyped.status, "Nothing was revoked" in mistyped.err) == (2, True)
    await posix.sda("tokens", "revoke-user", user)
    assert (await call(http, "GET", "/upload"))[0] == 303
    assert "revoked" in (await account.sda("jobs", "list")).err


async def test_a_token_cannot_make_another(http, submitter):
    form = await session_of(http, token=submitter)
    assert (await call(http, "POST", "/upload/tokens", data=form | {"name": "a", "days": 1}))[0] == 403
    assert "access_token = " in (await call(http, "POST", "/upload/s3cmd.conf", data=form))[1]


async def test_logging_out_and_in_never_ends_on_a_forbidden_page(http, submitter, operator):
    await call(http, "POST", "/login", data={"token": operator})
    for _ in range(2):
        assert (await call(http, "POST", "/logout", data={"csrf": "of an earlier session"}))[0] == 303
    async with http.post("/login", data={"token": submitter, "then": "/stuck"}) as response:
        assert (response.status, response.url.path) == (200, "/upload")
    assert "sda tokens" not in (await call(http, "GET", "/login"))[1]


async def test_anybody_can_get_the_nodes_key(posix, http):
    _, info = await call(http, "GET", "/info")
    key_file = (posix.node.path / "archive.pub").read_text()
    assert base64.b64decode(info["public_key"]).decode() == key_file == (await call(http, "GET", "/archive.pub"))[1]
    assert info["inbox_uri"] == posix.node.env["SDA_S3_INBOX_URL"]
