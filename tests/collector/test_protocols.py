"""SFTP, S3 and SQS, each against a server on loopback."""

import asyncio
import json
import signal
import sys
from contextlib import closing
from urllib.parse import quote_plus

import asyncssh
import botocore.session
import pytest

from sda.local.supervisor import Program
from sda_common.actions import source_runs
from tests.collector.sources import arrives_at_ready, configured, delivery, outcome, run, secret
from tests.collector.test_runs import scheduled
from tests.harness.journey import read
from tests.harness.proxy import Proxy
from tests.harness.waiting import eventually

LARGE = 24 * 2**20


class Logins(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return (username, password) == ("node", "its password")


@pytest.fixture
async def sftp_source(user, outgoing, tmp_path):
    """With the proxy that it is reached through."""
    host_key = asyncssh.generate_private_key("ssh-ed25519")
    options = {"server_host_keys": [host_key], "config": None, "gss_host": None, "server_factory": Logins}
    options["sftp_factory"] = lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(tmp_path))
    async with asyncssh.listen("127.0.0.1", 0, **options) as server, Proxy(server.get_port()) as proxy:
        url = f"sftp://node@127.0.0.1:{proxy.port}/out%20going"
        login = {"password": secret(tmp_path, "its password"), "host_key": host_key.export_public_key().decode()}
        yield {"user": user, "url": url, **login}, proxy


async def run_with_a_cut(rig, name, proxy):
    proxy.hold_after(LARGE // 2)
    running = asyncio.create_task(run(rig, name))
    await asyncio.wait_for(proxy.holding.wait(), 45)
    proxy.cut()
    proxy.release()
    return await running


async def test_sftp_resumes_a_transfer_that_is_cut(posix, user, name, sftp_source, outgoing):
    source, proxy = sftp_source
    large, small = delivery(posix, user, outgoing, "a.c4gh", LARGE), delivery(posix, user, outgoing, "deep/er/ø.c4gh")
    (outgoing / "loop").symlink_to(".")
    async with configured(posix, **{name: source}):
        report = await run_with_a_cut(posix, name, proxy)
        assert outcome(report) == {large.filepath: None, small.filepath: None}
        assert proxy.passed < 1.75 * LARGE
        assert outcome(await run(posix, name)) == {}
    await arrives_at_ready(large)


async def test_small_files_that_share_an_sftp_session_all_survive_its_cut(posix, user, name, sftp_source, outgoing):
    source, proxy = sftp_source
    files = [delivery(posix, user, outgoing, f"{number}.c4gh", 2**19) for number in range(LARGE // 2**19)]
    async with configured(posix, **{name: source}):
        report = await run_with_a_cut(posix, name, proxy)
    assert outcome(report) == {file.filepath: None for file in files}
    assert report.run.bytes == sum(len(file.content) for file in files)
    assert [read(posix.inbox, file.key) == file.content for file in files] == [True] * len(files)


async def test_sftp_works_for_a_user_whom_the_machine_does_not_know(posix, user, name, sftp_source, outgoing):
    upload = delivery(posix, user, outgoing, "a.c4gh")
    nameless = ["env", "-u", "HOME", "-u", "USER", "-u", "LOGNAME", "unshare", "--map-user=54321", sys.executable]
    async with (
        posix.changed("collector", command=[*nameless, "-m", "collector"]),
        configured(posix, **{name: sftp_source[0]}),
    ):
        assert outcome(await run(posix, name)) == {upload.filepath: None}


@pytest.mark.slow
async def test_a_killed_collectors_partial_file_is_removed(either, user, name, sftp_source, outgoing):
    source, proxy = sftp_source
    upload = delivery(either, user, outgoing, "a.c4gh", LARGE)
    proxy.hold_after(LARGE // 2)
    async with configured(either, **{name: source}):
        await source_runs.request_run(either.database, name, None, None, "test")
        await eventually(lambda: either.inbox.partials(upload.key))
        (outgoing / upload.filepath).unlink()  # so that no later fetch writes there
        either.supervisor.send("collector", signal.SIGKILL)
        proxy.release()
        await eventually(lambda: not either.inbox.partials(upload.key))
    await either.until_ready()


async def test_sftp_with_another_host_key_gets_no_password_and_gives_no_file(posix, user, name, sftp_source, outgoing):
    delivery(posix, user, outgoing, "a.c4gh")
    stranger = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()
    async with configured(posix, **{name: sftp_source[0] | {"host_key": stranger}}):
        report = await run(posix, name)
    assert (report.run.error, report.files) == ("The server's host key is not the known one.", [])


@pytest.fixture
def bucket(s3, name, tmp_path):
    """A partner's bucket on the node's own S3 server, and the source's settings for it."""
    keys = {key: s3.node.env[f"SDA_INBOX_S3_{key.upper()}"] for key in ("access_key", "secret_key")}
    with closing(client("s3", f"http://127.0.0.1:{s3.node.home.port('minio')}", *keys.values())) as partner:
        partner.create_bucket(Bucket=name)
        yield partner, {"url": f"s3://{name}/out", **{key: secret(tmp_path, value) for key, value in keys.items()}}


def client(service, endpoint, access_key, secret_key):
    keys = {"aws_access_key_id": access_key, "aws_secret_access_key": secret_key}
    return botocore.session.get_session().create_client(service, "us-east-1", endpoint_url=endpoint, **keys)


async def test_s3_lists_its_prefix_and_resumes_a_cut(s3, user, name, bucket):
    partner, source = bucket
    upload = s3.new_upload(user, "z+ last.c4gh", LARGE)
    objects = {"out/notes.txt": b"", f"out/{upload.filepath}": upload.content, "other.c4gh": b""}
    for key, content in objects.items():
        await asyncio.to_thread(partner.put_object, Bucket=name, Key=key, Body=content)
    async with Proxy(s3.node.home.port("minio")) as proxy:
        source |= {"user": user, "filter": "**/*.c4gh", "endpoint": f"http://127.0.0.1:{proxy.port}"}
        async with configured(s3, **{name: source}):
            assert outcome(await run_with_a_cut(s3, name, proxy)) == {upload.filepath: None}
    await arrives_at_ready(upload)


@pytest.fixture
async def sqs(s3, name):
    port = s3.node.home.port("moto")
    await s3.supervisor.start("moto", Program([sys.executable, "-m", "moto.server", "-H127.0.0.1", f"-p{port}"], {}))
    await eventually(lambda: "Running on" in s3.supervisor.log_of("moto").read_text())
    with closing(client("sqs", f"http://127.0.0.1:{port}", "a", "b")) as queues:
        yield queues, queues.create_queue(QueueName=name)["QueueUrl"]
    await s3.supervisor.stop("moto")


@pytest.mark.slow
async def test_an_event_is_deleted_only_once_its_file_is_safe(s3, user, name, bucket, sqs):
    (partner, source), (queues, url) = bucket, sqs
    good, mended, unannounced = [s3.new_upload(user, path) for path in ("a b+.c4gh", "mended.c4gh", "quiet.c4gh")]
    for upload, content in ((good, good.content), (mended, b"plain"), (unannounced, unannounced.content)):
        partner.put_object(Bucket=name, Key=f"out/{upload.filepath}", Body=content)

    def event(upload, kind="ObjectCreated:Put"):
        place = {"bucket": {"name": name}, "object": {"key": quote_plus(f"out/{upload.filepath}")}}
        return json.dumps({"Records": [{"eventName": kind, "s3": place}]})

    def left():
        counts = queues.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
        return int(counts["ApproximateNumberOfMessages"]) + int(counts["ApproximateNumberOfMessagesNotVisible"])

    by_way_of_sns = json.dumps({"Message": event(good)})
    for body in (
        event(good),
        by_way_of_sns,
        event(mended),
        event(unannounced, "ObjectRemoved:Delete"),
        '{"Event": "s3:TestEvent"}',
    ):
        queues.send_message(QueueUrl=url, MessageBody=body)
    source |= {"user": user, "every": "1s", "queue": url, "endpoint": f"http://127.0.0.1:{s3.node.home.port('minio')}"}
    async with configured(s3, **{name: source}):
        report = await scheduled(s3, name, lambda report: report.failures)
        assert ([each.filepath for each in report.failures], left()) == (["mended.c4gh"], 1)

        partner.put_object(Bucket=name, Key="out/mended.c4gh", Body=mended.content)
        await eventually(lambda: not left())
        assert read(s3.inbox, mended.key) == mended.content
        assert not unannounced.received("inbox")
    await arrives_at_ready(good)
