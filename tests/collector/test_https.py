"""A partner's web server with a manifest."""

import asyncio
import base64
import hashlib
import json
import ssl
from contextlib import suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sda.local.certificates import Authority
from tests.collector.sources import arrives_at_ready, configured, outcome, run, secret
from tests.harness.journey import read
from tests.harness.waiting import eventually

SIGNER = Ed25519PrivateKey.generate()
IN_JSON = {"files": "$.data.items[*]", "path": "$.name", "url": "$.link", "checksum": "$.sums.value", "next": "$.next"}


class Site:
    """Serves `content` by path and query. Text is a redirect."""

    def __init__(self, context):
        self.content, self.requests, self.cut_once, self.can_resume = {}, [], set(), True
        self.answers = {}
        """For some paths, a function that is awaited first, and may raise another answer."""
        application = web.Application()
        application.add_routes([web.get("/{path:.*}", self._serve)])
        self.server, self._context = TestServer(application), context

    async def __aenter__(self):
        await self.server.start_server(ssl=self._context)
        self.url = f"https://127.0.0.1:{self.server.port}"
        return self

    async def __aexit__(self, *_):
        await self.server.close()

    async def _serve(self, request):
        self.requests.append((path := request.path + f"?{request.query_string}" * bool(request.query), request.headers))
        if path in self.answers:
            await self.answers[path]()
        if isinstance(body := self.content.get(path), str):
            raise web.HTTPFound(body)
        if body is None:
            raise web.HTTPNotFound
        begin = (self.can_resume and request.http_range.start) or 0
        part = {"Content-Range": f"bytes {begin}-{len(body) - 1}/{len(body)}"} if begin else {}
        response = web.StreamResponse(
            status=206 if begin else 200, headers=part | {"ETag": hashlib.md5(body).hexdigest()}
        )
        response.content_length = len(body) - begin
        await response.prepare(request)
        if path in self.cut_once and len(self.gets(path)) == 2:  # the first request only asks for its size
            await response.write(body[: len(body) // 2])
            request.transport.close()
        else:
            with suppress(ConnectionError):
                await response.write(body[begin:])
        return response

    def gets(self, path):
        return [headers for asked, headers in self.requests if asked == path]


@pytest.fixture
async def sites(tmp_path):
    for part, pem in Authority().issue("partner")._asdict().items():
        (tmp_path / part).write_text(pem)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    async with Site(context) as own, Site(context) as other:
        yield own, other


@pytest.fixture
def source(user, sites, tmp_path):
    login = {"token": secret(tmp_path, "the token"), "ca_file": str(tmp_path / "ca")}
    return {"user": user, "url": f"{sites[0].url}/v1/list", "manifest": IN_JSON, **login}


def page(items, following=None):
    return json.dumps({"data": {"items": items}, "next": following}).encode()


def item(upload, link=None, kind="sha256"):
    return {"name": upload.filepath, "link": link, "sums": {"value": hashlib.new(kind, upload.content).hexdigest()}}


@pytest.mark.parametrize("can_resume", [True, False])
async def test_a_paged_manifest_a_cut_transfer_and_a_wrong_checksum(posix, user, name, sites, source, can_resume):
    site = sites[0]
    cut, beside, wrong = [posix.new_upload(user, path, 3 * 2**20) for path in ("cut", "a b/c#?.c4gh", "wrong")]
    site.cut_once, site.can_resume = {"/blobs/1"}, can_resume
    site.content = {
        "/v1/list": page([item(cut, "../blobs/1"), item(beside, kind="md5")], "list?page=2"),
        "/v1/list?page=2": page([item(wrong, "/blobs/2"), {"name": "unsummed"}, item(cut) | {"name": "../out"}]),
        **dict.fromkeys(["/blobs/1", "/blobs/2"], cut.content),
        "/v1/a b/c#?.c4gh": beside.content,
    }
    async with configured(posix, **{name: source}):
        report = await run(posix, name)
        again = await run(posix, name)

    found = outcome(report)
    assert (found.pop(cut.filepath), found.pop(beside.filepath)) == (None, None)
    assert (found.keys(), outcome(again)) == ({"wrong", "unsummed", "../out"}, found)
    assert "does not have the partner's checksum" in found["wrong"]
    assert site.gets("/blobs/1")[-1]["Range"] == f"bytes={len(cut.content) // 2}-"
    assert {entry.key for entry in posix.inbox.scan().entries if user in entry.key} == {cut.key, beside.key}
    await arrives_at_ready(cut)
    assert (await posix.sda("sources", "manifest", report.id, "--page", 2)).out.encode() == site.content[
        "/v1/list?page=2"
    ]


async def test_urls_and_redirects_stay_on_listed_hosts_and_the_token_goes_to_no_other(posix, user, name, sites, source):
    own, other = sites
    linked, redirected = [posix.new_upload(user, path) for path in ("linked", "redirected")]
    listed = [
        item(linked, f"{other.url}/linked"),
        item(redirected),
        item(linked, "file:///dev/null") | {"name": "local"},
    ]
    own.content = {"/v1/list": page(listed), "/v1/redirected": f"{other.url}/redirected"}
    other.content = {"/linked": linked.content, "/redirected": redirected.content}
    allowing = source | {"other_hosts": other.url.removeprefix("https://")}

    async with configured(posix, strict=source, **{name: allowing}):
        assert all("nor in other_hosts" in reason for reason in outcome(await run(posix, "strict")).values())
        assert other.requests == []
        assert [path for path, reason in outcome(await run(posix, name)).items() if reason] == ["local"]

    assert read(posix.inbox, redirected.key) == redirected.content
    assert {headers.get("Authorization") for _, headers in own.requests} == {"Bearer the token"}
    assert {headers.get("Authorization") for _, headers in other.requests} == {None}


async def test_nothing_is_fetched_without_a_good_signature(posix, user, name, sites, source):
    site, upload = sites[0], posix.new_upload(user)
    body = page([item(upload)])
    site.content = {"/v1/list": body, f"/v1/{upload.filepath}": upload.content}
    signed = IN_JSON | {"signed_by": base64.b64encode(SIGNER.public_key().public_bytes_raw()).decode()}
    async with configured(posix, **{name: source | {"manifest": signed}}):
        for signature, complaint in (
            (None, "is missing"),
            (SIGNER.sign(body + b" "), "is not that of"),
            (Ed25519PrivateKey.generate().sign(body), "is not that of"),
        ):
            site.content["/v1/list.sig"] = signature
            assert complaint in (await run(posix, name)).run.error
        assert not site.gets(f"/v1/{upload.filepath}")

        site.content["/v1/list.sig"] = base64.encodebytes(SIGNER.sign(body))
        assert outcome(await run(posix, name)) == {upload.filepath: None}


async def test_a_server_that_is_not_trusted_gets_no_request(posix, name, sites, source):
    del source["ca_file"]
    async with configured(posix, **{name: source}):
        assert "CERTIFICATE_VERIFY_FAILED" in (await run(posix, name)).run.error
    assert sites[0].requests == []


async def test_a_host_that_is_down_does_not_keep_the_others_files_away(posix, user, name, sites, source):
    site, good, down = sites[0], posix.new_upload(user), f"127.0.0.1:{posix.node.home.port('nothing')}"
    away = [item(good, f"https://{down}/") | {"name": f"away {number}"} for number in range(9)]
    site.content = {"/v1/list/today.json": page([*away, item(good)]), f"/v1/list/{good.filepath}": good.content}
    async with configured(posix, **{name: source | {"other_hosts": down, "manifest": IN_JSON | {"at": "today.json"}}}):
        report = await run(posix, name)
    assert (report.failed, "has stopped answering" in report.run.error) == (3, True)
    assert read(posix.inbox, good.key) == good.content


async def test_a_run_that_has_left_files_untried_says_so_even_if_a_long_transfer_ends_well(
    posix, user, name, sites, source
):
    site, slow, has_begun = sites[0], posix.new_upload(user, "slow"), asyncio.Event()
    small = [item(slow, "/busy") | {"name": f"small {number}", "size": 100} for number in range(20)]
    failures = "SELECT count(*) >= 3 FROM job_entries JOIN jobs ON jobs.id = job_id WHERE username = $1"

    async def outlast_the_failures():
        has_begun.set()
        await eventually(lambda: posix.database.fetchval(failures, user))

    async def fail_meanwhile():
        await has_begun.wait()
        raise web.HTTPServiceUnavailable

    site.content = {"/v1/list": page([*small, item(slow, "/slow")]), "/slow": slow.content}
    site.answers = {"/slow": outlast_the_failures, "/busy": fail_meanwhile}
    async with configured(posix, **{name: source | {"manifest": IN_JSON | {"size": "$.size"}}}):
        report = await run(posix, name)

    assert read(posix.inbox, slow.key) == slow.content
    assert (report.failed < len(small), "has stopped answering" in report.run.error) == (True, True)


async def test_a_token_of_two_lines_is_not_quoted(posix, name, source, tmp_path):
    async with configured(posix, **{name: source | {"token": secret(tmp_path, "hunter2\nhunter2")}}):
        assert (await run(posix, name)).run.error == "The token must be one line of ASCII."
