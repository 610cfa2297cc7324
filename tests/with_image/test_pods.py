"""The chart's job and pods, run from the image."""

import asyncio
import csv
import os
import re
import ssl

import aiohttp
import psutil
import pytest
from crypt4gh.keys import c4gh, get_private_key
from yarl import URL

from sda.local.home import HOST
from sda.uploader.s3_client import S3Client
from sda_common.crypt4gh.keys import read_public_key
from sda_common.pipeline import DAEMONS
from sda_common.s3.access import S3Access
from tests.harness import sftp
from tests.harness.commands import ROOT
from tests.harness.journey import Upload
from tests.harness.proxy import Proxy
from tests.harness.uploads import decrypt, encrypt
from tests.harness.waiting import eventually
from tests.with_image import image
from tests.with_image.kubelet import Kubelet
from tests.with_image.site import empty_site, secrets_for, values_for
from tests.with_tools.chart.helm import Helm

IMAGE = "localhost/fega-sda:under-test"
KILLED = 137


@pytest.fixture
def built():
    image.build(ROOT, IMAGE)
    yield
    image.run(*image.PODMAN, "rmi", IMAGE)


@pytest.fixture
async def site(built, tmp_path):
    async with empty_site(tmp_path) as site:
        yield site


@pytest.fixture
async def kubelet(site, tmp_path_factory):
    helm = await Helm.installed(tmp_path_factory.mktemp("helm"))
    kubelet = Kubelet(site.home.path, site.supervisor, helm.render(None, values_for(site, IMAGE)), secrets_for(site))
    yield kubelet
    await kubelet.remove_all()


def new_upload(site, user, filepath):
    plaintext, public_key = os.urandom(5_000_000), read_public_key(site.home.path / "archive.pub")
    return Upload(site, user, filepath, encrypt(plaintext, public_key), plaintext)


async def put_by_sftp(site, kubelet, upload):
    address = URL(kubelet.url("inbox", "sftp"))
    async with sftp.connected(address.port, "alice", "her password", [site.host_key], address.host) as client:
        await sftp.put(client, upload.filepath, upload.content)


async def put_by_s3(site, kubelet, upload):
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
        await asyncio.to_thread(
            client.put, upload.filepath, {}, len(upload.content), iter([memoryview(upload.content)])
        )


async def exported(kubelet, dataset):
    """The plaintexts that the shell exports, by accession ID."""
    folder = kubelet.claim("export")
    c4gh.generate(folder / "their.key", folder / "their.pub", b"", None)
    (folder / "their.pub").chmod(0o644)
    await kubelet.execute(
        "shell", "sda", "export", dataset, "--recipient=/mnt/export/their.pub", "-o", "/mnt/export/set"
    )
    key, rows = get_private_key(folder / "their.key", None), (folder / "set/manifest.csv").read_text().splitlines()
    return {
        row["accession_id"]: decrypt((folder / "set" / row["path"]).read_bytes(), key) for row in csv.DictReader(rows)
    }


async def check_confinement(site, kubelet, name):
    pod, process = kubelet.release.pods[name], psutil.Process(await kubelet.process_id(name))
    view = await kubelet.execute(name, "cat", "/etc/passwd", "/proc/1/status", "/proc/1/mounts")
    assert process.uids().effective == 10001
    assert ":10001:" not in view
    assert re.search(r"CapBnd:\s0+\n.*NoNewPrivs:\s1", view, re.DOTALL)
    assert re.search(r"\n\S+ / \S+ ro,", view)

    connections = process.net_connections()
    listening = {each.laddr.port for each in connections if each.status == "LISTEN"}
    assert listening == {port["containerPort"] for port in pod["containers"][0]["ports"]}
    used = {each.raddr.port for each in connections if each.laddr.port not in listening}
    assert site.home.port("postgres") in used <= kubelet.release.egress_ports(name)


async def test_files_come_in_every_way_and_are_mapped_and_exported_and_each_pod_stops_in_time(site, kubelet, dataset):
    uploads = [
        new_upload(site, *each)
        for each in [("alice", "sftp"), ("alice", "s3"), ("partner", "fetched"), ("lab@example.org", "mounted")]
    ]
    by_sftp, by_s3, fetched, mounted = uploads
    (site.home.path / "outgoing/fetched").write_bytes(fetched.content)
    (kubelet.claim("sequencing-deliveries") / "mounted").write_bytes(mounted.content)

    await asyncio.gather(kubelet.run_to_end("install"), kubelet.run_to_end("install", "-at-once"))
    await asyncio.gather(*map(kubelet.start, (*DAEMONS, "shell")))
    await put_by_sftp(site, kubelet, by_sftp)
    await put_by_s3(site, kubelet, by_s3)
    for upload in uploads:
        await upload.expect("inbox")
        await upload.verified()
    assert "already at version" in await kubelet.run_to_end("install", "-upgrade")
    for upload in uploads:
        await upload.completed()

    await site.central.order("mapping", dataset, uploads)
    await site.central.order("release", dataset)
    await eventually(lambda: not any((kubelet.claim("inbox") / upload.key).exists() for upload in uploads))
    assert await exported(kubelet, dataset) == {upload.accession_id: upload.plaintext for upload in uploads}

    assert "The node is well" in await kubelet.execute("api", "sda", "status")
    assert re.findall(r"(?m)^(.*?) +skipped", await kubelet.run_to_end("doctor")) == ["keys"]
    for name in DAEMONS:
        await check_confinement(site, kubelet, name)

    assert await kubelet.stop("shell") != KILLED
    assert await asyncio.gather(*map(kubelet.stop, DAEMONS)) == [0] * len(DAEMONS)
