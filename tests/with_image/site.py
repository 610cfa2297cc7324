"""What an operator has before installing: servers that have never heard of the node, values and Secrets."""

import secrets
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import asyncssh
import yaml
from aiohttp.test_utils import TestServer
from crypt4gh.keys import c4gh

from charts.schema import CHART
from sda.local import installer
from sda.local.certificates import Authority
from sda.local.directory import LOGIN, add_user, application
from sda.local.home import HOST, Home
from sda.local.minio import Minio
from sda.local.postgres import Postgres
from sda.local.rabbitmq import OWNER, RabbitMq
from sda.local.supervisor import Supervisor
from sda.output_file import write_private
from sda_common.concurrency import in_thread
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.errors import Outage
from sda_common.pipeline import DAEMONS
from sda_common.storage.settings import StorageSettings
from tests.harness.central import Central
from tests.harness.waiting import eventually


class EmptyRabbitMq(RabbitMq):
    definitions = RabbitMq.surroundings


@asynccontextmanager
async def empty_site(tmp_path):
    """Servers with TLS, a bucket, a database with an owner, Central EGA, and a partner's SFTP server."""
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
            async with Central(link) as central, directory, partner(home, host_key):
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


def partner(home, host_key):
    """It serves the folder `outgoing`, and takes its own key for a login."""
    (outgoing := home.path / "outgoing").mkdir()
    return asyncssh.listen(
        HOST,
        home.port("partner"),
        server_host_keys=[host_key],
        authorized_client_keys=asyncssh.import_authorized_keys(host_key.export_public_key().decode()),
        sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(outgoing)),
    )


def values_for(site, image):
    """The S3 example, with this site's addresses and the inbox on a claim."""
    values, port = yaml.safe_load((CHART / "examples/s3.yaml").read_text()), site.home.port
    values["image"] = dict(zip(("repository", "tag"), image.split(":"), strict=True))
    values["logins"]["prefix"] = "second_"
    values["shell"] = {"withKey": True, "exportClaim": "export"}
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
    del values["oidc"]
    values["defaults"]["settings"] = {"SDA_WATCH_INTERVAL_SECONDS": 0.2, "SDA_WATCH_SETTLE_SECONDS": 0}
    values["sources"]["in-house"]["settle"] = "0s"
    values["sources"]["partner"] = {
        "user": "partner",
        "url": f"sftp://fega@{HOST}:{port('partner')}/",
        "every": "1h",
        "settle": "0s",
        "host_key": site.host_key.export_public_key().decode().strip(),
        "private_key": {"file": "/run/secrets/extra/key"},
    }
    values["daemons"]["collector"] |= {"secret": "partner", "egress": [{"ports": [{"port": port("partner")}]}]}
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
        "partner": {"key": site.host_key.export_private_key().decode()},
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
