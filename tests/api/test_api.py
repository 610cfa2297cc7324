import io
import re
from functools import partial
from uuid import uuid4

import pytest
from yarl import URL

from api.access import Visit
from tests.harness.journey import Upload

PUBLIC = ("/live", "/ready", "/info", "/archive.pub")


async def call(http, method, path, token=None, **options):
    headers = options.pop("headers", {}) | ({"Authorization": f"Bearer {token}"} if token else {})
    async with http.request(method, path, headers=headers, allow_redirects=False, **options) as response:
        return response.status, await (response.json() if "json" in response.content_type else response.text())


async def test_nothing_but_health_and_the_key_answers_without_a_token_and_a_viewer_cannot_act(http, viewer):
    _, schema = await call(http, "GET", "/api/openapi.json", viewer)
    routes = [
        (method, re.sub("{.*?}", str(uuid4()), path)) for path, item in schema["paths"].items() for method in item
    ]
    assert len(routes) > 10
    routes.remove(("post", "/api/login"))
    for method, path in [*routes, ("get", "/api/openapi.json")]:
        for token in (None, "sda_wrong"):
            assert (await call(http, method, path, token))[0] == (200 if path in PUBLIC else 401), path
        if method == "post":
            assert (await call(http, method, path, viewer, json={"references": []}))[0] == 403
    for path in ("/", "/stuck", "/files", f"/files/{uuid4()}", "/dead-letters"):
        assert (await call(http, "GET", path, viewer))[0] == 303


async def test_tokens_are_made_listed_and_revoked_and_stored_hashed(posix, http, user):
    token = (await posix.sda("tokens", "create", user)).out.strip()
    assert "already a token" in (await posix.sda("tokens", "create", user)).err
    assert (await call(http, "GET", "/api/status", token))[0] == 200
    assert (await call(http, "POST", "/login", data={"token": token}))[0] == 303
    assert (await call(http, "GET", "/"))[0] == 200
    assert (await call(http, "GET", "/api/status"))[0] == 401  # the cookie is not good for the API
    assert token[4:] not in await posix.database.fetchval("SELECT string_agg(tokens::text, '') FROM tokens")

    await posix.sda("tokens", "revoke", user)
    [listed] = [each for each in (await posix.sda("tokens", "list", "--json")).json if each["name"] == user]
    assert (listed["role"], bool(listed["revoked_at"])) == ("viewer", True)
    assert [(await call(http, "GET", path, token))[0] for path in ("/api/status", "/")] == [401, 303]


async def test_the_api_reads_what_the_command_reads(posix, http, viewer, user):
    upload = await posix.upload(user, "a b/c?.c4gh")
    await upload.ready()
    listed = (await posix.sda("files", "list", "--user", user, "--json")).json
    assert await call(http, "GET", "/api/files", viewer, params={"user": user}) == (200, listed)
    assert (await call(http, "GET", f"/api/files/{user}/a%20b/c%3F.c4gh", viewer))[1]["id"] == listed[0]["id"]
    assert (await call(http, "GET", "/api/throughput?periods=2", viewer))[1][-1]["start"]
    for path in ("stuck", "dead-letters", "actions", "files?path=%00"):
        assert isinstance((await call(http, "GET", f"/api/{path}", viewer))[1], list)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("files/nothing", 404),
        ("files/%00", 404),
        ("files?state=odd", 422),
        ("files?offset=" + "9" * 30, 422),
        ("stuck?cause=%00", 400),
    ],
)
async def test_a_bad_request_gets_a_reason(http, viewer, path, status):
    answer, body = await call(http, "GET", f"/api/{path}", viewer)
    assert (answer, bool(body["detail"])) == (status, True)


async def test_an_operator_acts_under_the_tokens_name(posix, http, operator, user):
    rejected, verified = await Upload(posix, user, "bad", b"plain").put(), await posix.announced(user)
    await rejected.send("ingest")
    await rejected.expect("error")
    await verified.verified()

    for unclear in ({}, {"filter": {}}, {"filter": {"usr": user, "state": "verified"}}):
        assert (await call(http, "POST", "/api/files/cancel", operator, json=unclear))[0] in (400, 422)
    await call(http, "POST", "/api/files/retry", operator, json={"filter": {"user": user}})
    await rejected.expect("error", count=2)
    await verified.expect("verified", count=2)
    _, [outcome] = await call(http, "POST", "/api/files/cancel", operator, json={"references": [verified.key]})
    assert outcome["changed"]
    assert await verified.leaves_nothing()
    assert (await call(http, "GET", "/api/actions?limit=1", operator))[1][0]["actor"] == f"token {user}"


async def test_a_form_needs_its_csrf_token_our_origin_and_an_operator(posix, http, operator, viewer, user):
    upload = await posix.announced(user)
    cancel = f"/files/{(await upload.in_state('uploaded'))['id']}/cancel"
    elsewhere = [{"Origin": "https://elsewhere.example"}, {"Sec-Fetch-Site": "cross-site"}]

    async def log_in(token):
        await call(http, "POST", "/login", data={"token": token})
        secret = http.cookie_jar.filter_cookies(URL(posix.node.env["SDA_API_URL"]))["sda_session"].value
        return {"csrf": Visit(None, None, secret).csrf}

    assert (await call(http, "POST", "/login", data={"token": operator}, headers=elsewhere[0]))[0] == 403
    of_viewer = await log_in(viewer)
    assert (await call(http, "POST", cancel, data=of_viewer))[0] == 403
    form = await log_in(operator)
    for options in ({}, {"data": of_viewer}, *({"data": form, "headers": headers} for headers in elsewhere)):
        assert (await call(http, "POST", cancel, **options))[0] == 403
    await upload.in_state("uploaded")
    assert (await call(http, "POST", cancel, data=form))[0] == 303
    await upload.in_state("cancelled")


async def test_a_page_cancels_a_ready_file_only_if_it_showed_it_as_ready(posix, http, operator, user):
    upload = await posix.announced(user)
    await upload.verified()
    await call(http, "POST", "/login", data={"token": operator})

    async def cancel_form():
        _, page = await call(http, "GET", f"/files/{(await upload.rows())[0]['id']}")
        action, csrf = re.search(r'action="([^"]*/cancel[^"]*)">\s*<input[^>]* value="(\w+)"', page).groups()
        return partial(call, http, "POST", action, data={"csrf": csrf})

    send_stale_form = await cancel_form()
    await upload.completed()
    assert (await send_stale_form())[0] == 409
    assert (await (await cancel_form())())[0] == 303
    await upload.in_state("cancelled")


@pytest.mark.parametrize(
    ("then", "location"),
    [("/stuck?cause=backlog", "/stuck?cause=backlog"), ("//example.org", "/"), ("/\\example.org", "/"), ("x:y", "/")],
)
async def test_a_login_leads_on_to_our_own_pages_only(http, viewer, then, location):
    async with http.post("/login", data={"token": viewer, "then": then}, allow_redirects=False) as response:
        assert response.headers["Location"] == location


async def test_a_large_body_is_refused_unread(http):
    assert (await call(http, "POST", "/login", data=io.BytesIO(bytes(2**20 + 1))))[0] == 413


async def test_the_cookie_is_for_tls_only_when_the_page_came_over_tls(http, viewer):
    through_a_proxy = {"Origin": "https://node.example.org", "Sec-Fetch-Site": "same-origin"}
    async with http.post("/login", data={"token": viewer}, headers=through_a_proxy, allow_redirects=False) as response:
        assert (response.cookies["sda_session"]["secure"], response.cookies["sda_session"]["httponly"]) == (True, True)
