import asyncio
import base64
import email.policy
import hashlib
import hmac
import json
import ssl
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiosmtpd.smtp import SMTP
from standardwebhooks import Webhook

from notify.subscribers import NotifySettings
from sda.local.certificates import Authority
from sda_common.errors import NOT_THE_UPLOADERS_FAULT, SettingError
from tests.harness.journey import Upload
from tests.harness.waiting import eventually
from tests.operations.test_actions import fail

SECRET = "sixteen or more characters"


@asynccontextmanager
async def webhooks(answer):
    application = web.Application()
    application.router.add_post("/{name}", answer)
    runner = web.AppRunner(application, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def subscribed(rig, folder, subscribers, **settings):
    (folder / "secret").write_text(f"{SECRET}\n")
    (folder / "subscribers.yaml").write_text(json.dumps({"subscribers": subscribers}))
    file = {"SDA_NOTIFY_SUBSCRIBERS_FILE": str(folder / "subscribers.yaml"), "SDA_NOTIFY_RETRY_SECONDS": "0.05"}
    async with rig.changed("notify", **file, **settings):
        await eventually(lambda: rig.database.fetch("SELECT FROM subscribers WHERE name = ANY ($1)", list(subscribers)))
        yield


async def test_the_library_of_standard_webhooks_accepts_the_signature(posix, user, tmp_path):
    secret, verified = f"whsec_{base64.b64encode(bytes(range(32))).decode()}", []
    (tmp_path / "standard").write_text(f"{secret}\n")

    async def answer(request):
        verified.append(Webhook(secret).verify(await request.read(), dict(request.headers)))
        return web.Response(status=204)

    async with webhooks(answer) as url:
        hook = {"webhook": f"{url}/standard", "secret_file": str(tmp_path / "standard"), "user": user}
        async with subscribed(posix, tmp_path, {"standard": hook}):
            await (await posix.upload(user, "å")).ready()
            assert (await eventually(lambda: verified))[0]["filepath"] == "å"


async def test_webhooks_are_signed_and_retried_and_one_that_hangs_delays_nothing(posix, user, tmp_path):
    tries, got = [], {}

    async def answer(request):
        if request.match_info["name"] == "hangs":
            await asyncio.Event().wait()
        body, headers = await request.read(), request.headers
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        mac = base64.b64encode(hmac.new(SECRET.encode(), signed, hashlib.sha256).digest()).decode()
        tries.append(headers["webhook-id"])
        if headers["webhook-signature"] != f"v1,{mac}" or tries.count(tries[-1]) < 3:
            return web.Response(status=500)
        got[json.loads(body)["filepath"]] = json.loads(body)
        return web.Response(status=204)

    async with webhooks(answer) as url:
        secret = str(tmp_path / "secret")
        hooks = {name: {"webhook": f"{url}/{name}", "secret_file": secret, "user": user} for name in ("hangs", "flaky")}
        async with subscribed(posix, tmp_path, hooks):
            await (await posix.upload(f"other-{user}", "other")).ready()
            good, bad = await posix.upload(user, "good"), await Upload(posix, user, "bad", b"plain").put()
            await bad.send("ingest")
            await good.ready()
            await eventually(lambda: len(got) == 2)

    assert (got["good"]["outcome"], got["good"]["accession_id"]) == ("ready", good.accession_id)
    assert got["bad"]["outcome"] == "rejected"
    assert "not a Crypt4GH file" in got["bad"]["reason"]
    assert len(tries) == 6


async def test_a_refusal_is_shown_to_the_operator_and_a_users_subscriber_gets_none_of_the_nodes_errors(
    posix, user, tmp_path
):
    got = []

    async def answer(request):
        got.append(await request.json())
        return web.Response(status=204 if got[-1]["filepath"] == "welcome" else 400)

    async def complaints():
        findings = (await posix.sda("doctor", "--json")).json
        return [each["detail"] for each in findings if (each["check"], each["result"]) == ("notifications", "fault")]

    async with webhooks(answer) as url:
        hook = {"webhook": f"{url}/lab", "secret_file": str(tmp_path / "secret"), "user": user}
        async with subscribed(posix, tmp_path, {"lab": hook}):
            [failed] = await fail(posix, user, "failed")
            assert await eventually(complaints) == ["lab cannot be notified: the webhook answered 400 (1 waiting)"]
            assert "Fault: lab cannot be notified" in (await posix.sda("status")).out
            await (await posix.upload(user, "welcome")).ready()
            await eventually(lambda: any(each["filepath"] == "welcome" for each in got))
    assert (got[0]["outcome"], got[0]["reason"]) == ("failed", NOT_THE_UPLOADERS_FAULT)
    await posix.sda("files", "cancel", failed.key)


@pytest.mark.slow
async def test_a_burst_is_one_e_mail_even_if_the_mail_server_was_down(posix, user, tmp_path):
    mails, tls, port = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), posix.node.home.port("smtp")
    for part, pem in Authority().issue("mail")._asdict().items():
        (tmp_path / part).write_text(pem)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            mails.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
            return "250 OK"

    smtp = {"HOST": "127.0.0.1", "PORT": str(port), "SENDER": "node@example.org", "TLS_CA": str(tmp_path / "ca")}
    settings = {f"SDA_SMTP_{name}": value for name, value in smtp.items()} | {"SDA_NOTIFY_GATHER_SECONDS": "2"}
    helpdesk = {"email": "help@example.org", "outcomes": ["rejected"], "user": user}
    async with subscribed(posix, tmp_path, {"helpdesk": helpdesk}, **settings):
        await (await posix.upload(user, "good")).ready()
        for name in (*"abcd", "x\r\nBcc: eve@example.org"):
            await (last := Upload(posix, user, name, b"")).send("ingest")
        await last.expect("error")
        await eventually(lambda: posix.metric("notify", "sda_notifications_total", outcome="failed"))
        async with await asyncio.get_running_loop().create_server(
            lambda: SMTP(Mailbox(), hostname="mail", tls_context=tls, require_starttls=True), "127.0.0.1", port
        ):
            await eventually(lambda: posix.metric("notify", "sda_notifications_total", outcome="sent"))

    [(recipients, mail)] = mails
    assert (recipients, mail["Subject"]) == (["help@example.org"], "FEGA node: 5 rejected")
    assert r"/x\r\nBcc: eve@example.org: The file is not in your inbox" in mail.get_content()


def read(tmp_path, content):
    (path := tmp_path / "subscribers.yaml").write_bytes(content)
    return NotifySettings(subscribers_file=path).read_subscribers()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "secret").write_text(f"{SECRET}\r\n", "utf-8-sig")
    entry = ["webhook: https://a.example/", f"secret_file: {tmp_path}/secret", "outcomes: Ready"]
    text = "subscribers:\r\n\r\n  a:\r\n" + "".join(f"    {line}\r\n" for line in entry)
    [subscriber] = read(tmp_path, text.encode(encoding)).values()
    assert (subscriber.outcomes, subscriber.secret) == (["ready"], SECRET.encode())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("subscribers:\n  a: {emial: a@b}", "subscribers.a.emial: Extra"),
        ("subscribers:\n  a: {webhook: 'https://a.example'}", "subscribers.a: needs a secret_file"),
        ("subscribers:\n  a: {email: a@b}\n  a: {email: c@d}", "line 3: a is given twice"),
        ("", "subscribers: Field required"),
        ("subscribers:\n\ta: {}", "line 2"),
        ("subscribers:\n  a: {email: a@b}", "SDA_SMTP_HOST: is not set"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, complaint):
    with pytest.raises(SettingError, match=complaint):
        read(tmp_path, text.encode())


@pytest.mark.slow
async def test_an_address_that_the_mail_server_refuses_is_a_fault_and_the_others_get_one_e_mail(posix, user, tmp_path):
    mails, port = [], posix.node.home.port("smtp")

    class Mailbox:
        async def handle_RCPT(self, server, session, envelope, address, options):
            if address == "typo@example.org":
                return "550 No such user"
            envelope.rcpt_tos.append(address)
            return "250 OK"

        async def handle_DATA(self, server, session, envelope):
            mails.append(envelope.rcpt_tos)
            return "250 OK"

    async def alerts():
        status = (await posix.sda("status", "--json")).json
        return [each for each in status["alerts"] if each["subject"] == "two"]

    smtp = {"HOST": "127.0.0.1", "PORT": str(port), "SENDER": "node@example.org", "SECURITY": "none"}
    settings = {f"SDA_SMTP_{name}": value for name, value in smtp.items()} | {"SDA_NOTIFY_GATHER_SECONDS": "0.1"}
    helpdesk = {"email": ["help@example.org", "typo@example.org"], "outcomes": ["rejected"], "user": user}
    async with (
        await asyncio.get_running_loop().create_server(lambda: SMTP(Mailbox(), hostname="mail"), "127.0.0.1", port),
        subscribed(posix, tmp_path, {"two": helpdesk}, **settings),
    ):
        await Upload(posix, user, "missing", b"").send("ingest")
        [alert] = await eventually(alerts)

    assert "the mail server has refused typo@example.org (550)" in alert["detail"]
    assert alert["value"] > 0  # or the rule for Prometheus would not fire
    assert mails == [["help@example.org"]]
