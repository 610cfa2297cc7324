"""What the chart renders, run against servers that have never heard of the node."""

import asyncio
import os
import re
import secrets
import ssl
from contextlib import closing
from types import SimpleNamespace

import aiohttp
import asyncssh
import psutil
import pytest
import yaml
from aiohttp.test_utils import TestServer
from crypt4gh.keys import c4gh
from yarl import URL

from charts.schema import CHART
from sda.local import installer
from sda.local.certificates import Authority
from sda.local.directory import LOGIN, add_user, application
from sda.local.home import HOST, Home, write_private
from sda.local.minio import Minio
from sda.local.postgres import Postgres
from sda.local.rabbitmq import OWNER, RabbitMq
from sda.local.supervisor import Supervisor
from sda.uploader.s3_client import S3Client
from sda_common.concurrency import in_thread
from sda_common.crypt4gh.keys import read_public_key
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.errors import Outage
from sda_common.pipeline import DAEMONS
from sda_common.s3.access import S3Access
from sda_common.storage.settings import StorageSettings
from tests.harness import sftp
from tests.harness.central import Central
from tests.harness.journey import Upload
from tests.harness.proxy import Proxy
from tests.harness.uploads import encrypt
from tests.harness.waiting import eventually
from tests.with_tools.chart.kubelet import Kubelet


class EmptyRabbitMq(RabbitMq):
    definitions = RabbitMq.surroundings


@pytest.fixture
async def site(tmp_path):
    """What an operator has before installing: servers with TLS, a bucket, and a database with an owner."""
    with closing(Home(tmp_path)) as home:
        supervisor, authority = Supervisor(home.path), Authority()
        prefix, tls = await installer.installed(installer.POSTGRES_AND_RABBITMQ), authority.issue("server")
        rabbitmq, postgres = EmptyRabbitMq(home, prefix, tls), Postgres(home, prefix, tls)
        minio, client = Minio(home, await installer.installed(installer.MINIO), tls), authority.issue("client")
        for part, pem in client._asdict().items():
            write_private(tmp_path / part, pem)
        ours = {f"X_TLS_{part.upper()}": str(tmp_path / part) for part in client._fields}
        try:
            for server in (rabbitmq, postgres, minio):
                await server.start(supervisor)
            settings = DatabaseSettings.load("X_", ours | {"X_URL": postgres.url()})
            database = Database(settings, "test", patient=True)
            await database.execute(f"CREATE ROLE keeper LOGIN CREATEROLE PASSWORD '{home.password('keeper')}'")
            await database.execute("CREATE DATABASE node OWNER keeper")
            await database.close()
            bucket = StorageSettings.load("X_", ours | {f"X_{k}": v for k, v in minio.settings("archive").items()})
            await eventually(lambda: has_made(minio, bucket))
            link = {k.replace("X_", "SDA_CENTRAL_"): v for k, v in (ours | {"X_URL": rabbitmq.central_url}).items()}
            add_user(tmp_path / "users", "alice", "her password")
            directory = TestServer(application(tmp_path / "users", "of the directory"), port=home.port("directory"))
            host_key = asyncssh.generate_private_key("ssh-ed25519")
            async with Central(link) as central, directory:
                yield SimpleNamespace(
                    home=home,
                    supervisor=supervisor,
                    rabbitmq=rabbitmq,
                    bucket=bucket,
                    client=client,
                    server=tls,
                    central=central,
                    host_key=host_key,
                )
        finally:
            for name in reversed(supervisor.running):
                await supervisor.stop(name)


def values_for(site):
    """The S3 example, with this site's addresses and the inbox on a claim."""
    values, port = yaml.safe_load((CHART / "examples/s3.yaml").read_text()), site.home.port
    values["database"] |= {"host": HOST, "port": port("postgres"), "name": "node", "owner": "keeper"}
    values["broker"] |= {
        "host": HOST,
        "port": port("rabbitmq"),
        "managementPort": port("management"),
        "vhost": "fega/1",
    }
    values["storage"]["inbox"] = {"claim": "inbox"}
    for name in ("archive", "catalog"):
        values["storage"][name]["s3"] |= {"endpoint": str(site.bucket.s3_endpoint), "bucket": f"archive/{name}"}
        values["storage"][name]["s3"]["tls"] = values["database"]["tls"]
    directory = {"url": f"http://{HOST}:{port('directory')}/username/{{user}}", "user": LOGIN}
    values["sftp"] = {"enabled": True, "secret": "sda-sftp", "directory": directory}
    values["oidc"]["issuer"] = f"https://{HOST}:{port('provider')}"  # which nobody logs in at
    values["sources"]["in-house"]["url"] = f"file://{site.home.path}/claims/sequencing-deliveries"
    values["defaults"]["settings"] = {"SDA_WATCH_INTERVAL_SECONDS": 0.2, "SDA_WATCH_SETTLE_SECONDS": 0}
    values["sources"]["in-house"]["settle"] = "0s"
    values["daemons"]["notify"]["settings"] |= {"SDA_SMTP_HOST": HOST, "SDA_SMTP_PORT": port("mail")}
    return values


def secrets_for(site):
    """Those that examples/s3.yaml names."""
    c4gh.generate(site.home.path / "archive.key", site.home.path / "archive.pub", b"a phrase", None)
    logins = {
        f"{name}-{server}": f"{secrets.token_hex(8)}@:/%'" for name in DAEMONS for server in ("database", "broker")
    }
    logins |= {"owner-database": site.home.password("keeper"), "owner-broker": site.rabbitmq.password(OWNER)}
    s3 = {f"{key}-key": getattr(site.bucket, f"s3_{key}_key").get_secret_value() for key in ("access", "secret")}
    return {
        "sda-logins": logins,
        "sda-keys": {"archive.key": (site.home.path / "archive.key").read_text(), "passphrase": "a phrase\n"},
        "sda-central": {"url": site.rabbitmq.link_url},
        "sda-sftp": {"host-key": site.host_key.export_private_key().decode(), "directory-password": "of the directory"},
        "s3-inbox-example-org": {"tls.crt": site.server.cert, "tls.key": site.server.key},
        "sda-oidc": {"client-secret": "unused"},
        "sda-mail": {"password": "unused"},
        "internal-ca": {"ca.crt": site.client.ca},
        **{
            f"sda-{name}-certificate": {"tls.crt": site.client.cert, "tls.key": site.client.key}
            for name in (*DAEMONS, "owner")
        },
        **{f"{bucket}-{role}": s3 for bucket in ("archive", "catalog") for role in ("reader", "writer")},
    }


async def has_made(minio, bucket):
    try:
        await in_thread(minio.create_bucket, bucket)
    except Outage:
        return False
    return True


async def uploads_by_s3(site, kubelet):
    async with aiohttp.ClientSession(kubelet.url("api", "api"), raise_for_status=True) as http:
        login = await http.post("/api/login", json={"user": "alice", "password": "her password", "name": "a"})
        bearer = {"Authorization": f"Bearer {(await login.json())['token']}"}
        access = S3Access(**await (await http.post("/api/s3-credentials", headers=bearer)).json())
    assert access.url == "https://s3-inbox.example.org"
    pod = URL(kubelet.url("inbox", "s3"))
    async with Proxy(pod.port, pod.host) as service:  # at the address that the certificate is for
        client = S3Client(
            access.model_copy(update={"url": f"https://{HOST}:{service.port}"}),
            ssl.create_default_context(cadata=site.server.ca),
            1,
        )
        await asyncio.to_thread(client.put, "by-s3", {}, 8, iter([memoryview(b"crypt4gh")]))
    await site.central.expect("alice", "by-s3", "files.inbox")


async def test_the_chart_installs_a_node_that_takes_a_file_to_ready(helm, site):
    release = helm.render(None, values_for(site))
    kubelet = Kubelet(site.home.path, site.supervisor, release, secrets_for(site))

    await asyncio.gather(kubelet.run_to_end("install"), kubelet.run_to_end("install", "-at-once"))
    (kubelet.claim("sequencing-deliveries") / "delivered").write_bytes(b"crypt4gh")
    await asyncio.gather(*map(kubelet.start, DAEMONS))
    await site.central.expect("lab@example.org", "delivered", "files.inbox")

    plaintext = os.urandom(100_000)
    upload = Upload(
        site, "alice", "a.c4gh", encrypt(plaintext, read_public_key(site.home.path / "archive.pub")), plaintext
    )
    address = URL(kubelet.url("inbox", "sftp"))
    async with sftp.connected(address.port, "alice", "her password", [site.host_key], address.host) as client:
        await sftp.put(client, "a.c4gh", upload.content)
    await upload.expect("inbox")
    await upload.verified()

    assert "already at version" in await kubelet.run_to_end("install", "-upgrade")
    await upload.completed()
    async with aiohttp.request("GET", kubelet.url("api", "api") + "/login", raise_for_status=True) as page:
        assert "Log in with Life Science Login" in await page.text()
    await uploads_by_s3(site, kubelet)

    assert re.findall(r"(?m)^(.*?) +skipped", await kubelet.run_to_end("doctor")) == ["keys"]

    for name in DAEMONS:
        connections = psutil.Process(int((site.home.path / "pids" / name).read_text())).net_connections()
        listening = {each.laddr.port for each in connections if each.status == "LISTEN"}
        assert listening == {port["containerPort"] for port in release.pods[name]["containers"][0]["ports"]}
        used = {each.raddr.port for each in connections if each.laddr.port not in listening}
        assert site.home.port("postgres") in used <= release.egress_ports(name)
    assert await asyncio.gather(*map(site.supervisor.stop, DAEMONS)) == [0] * len(DAEMONS)
