"""The operator's quickstart and how-tos. These tests have a node of their own, since some change it for good."""

import csv
import os
import shutil
import signal

import pytest
from crypt4gh.keys import c4gh, get_private_key
from standardwebhooks import Webhook

from sda_common.crypt4gh.keys import read_public_key
from sda_common.pipeline import DAEMONS
from tests.collector.sources import configured, delivery
from tests.conftest import IMPATIENT
from tests.harness.commands import ROOT, sda
from tests.harness.journey import Upload
from tests.harness.manual import following
from tests.harness.rig import rigged
from tests.harness.uploads import decrypt
from tests.harness.waiting import SECONDS_FOR_HEAVY_WORK, eventually
from tests.harness.workbench import connect

pytestmark = pytest.mark.slow

ALICE, DATASET = "alice@example.org", "EGAD00000000001"


@pytest.fixture(scope="module")
async def rig(tmp_path_factory):
    """It has a released dataset of one file."""
    async with rigged(tmp_path_factory.mktemp("manual"), settings=IMPATIENT, storage={"backup": "posix"}) as rig:
        rig.kept = await rig.announced(ALICE, "kept.c4gh")
        await rig.kept.ready()
        await rig.central.order("mapping", DATASET, [rig.kept])
        await rig.central.order("release", DATASET)
        await rig.kept.until_event("inbox copy removed")
        rig.names = {"EGAF00000000001": rig.kept.accession_id}
        yield rig


async def rejected(rig, filepath):
    await (upload := await Upload(rig, ALICE, filepath, b"plain").announced()).send("ingest")
    await upload.expect("error")
    return upload


async def test_a_first_quarter_of_an_hour(tmp_path):
    shutil.copy(ROOT / "README.md", tmp_path)

    async def has_state(state):
        return (await sda("files", "list", "--state", state, "--json", env=reader.environment)).json

    async def start_the_node():
        node = await reader.start("Start a node")
        while not (line := await node.stdout.readline()).startswith(b"ready"):
            assert line
        return node

    with following("operating.md", tmp_path, os.environ) as reader:
        node = await start_the_node()
        try:
            reader.environment |= dict(line.split("=", 1) for line in (tmp_path / "node/env").read_text().splitlines())
            await reader.run("Send a file")
            await eventually(lambda: has_state("archived"), SECONDS_FOR_HEAVY_WORK)
            assert "Start sda-verify" in await reader.run("Find out why it is stuck", worst_status=1)
            node.send_signal(signal.SIGINT)
            await node.communicate()

            reader.environment, settings = dict(os.environ), reader.environment
            reader.names[" --without verify"] = ""
            node, reader.environment = await start_the_node(), settings
            await eventually(lambda: has_state("ready"), SECONDS_FOR_HEAVY_WORK)
            await eventually(lambda: is_well(settings))
            assert "Its accession ID is EGAF" in await reader.run("Mend it")
        finally:
            node.terminate()
            await node.communicate()


async def is_well(settings):
    return not (await sda("status", "--json", env=settings)).json["alerts"]


async def test_answering_an_uploader(rig, tmp_path):
    upload = await rejected(rig, "reads.bam.c4gh")
    with following("operator/helpdesk.md", tmp_path, rig.node.env) as reader:
        assert "not a Crypt4GH file" in await reader.run('"Why was my file rejected?"')
        assert "rejected" in await reader.run('"I uploaded it. Where is it?"')
        assert ALICE in await reader.run('"Nothing works for me"')
        await reader.run("Clear the inbox")
    await upload.expect("inbox", operation="remove")
    assert "an operator has removed its upload" in (await rig.sda("files", "retry", upload.key)).out


async def test_retrying_and_cancelling(rig, tmp_path):
    upload = await rejected(rig, "notes.txt")
    with following("operator/many-files.md", tmp_path, rig.node.env) as reader:
        await reader.run("Choose them by a filter or a cause", worst_status=1)
        await upload.expect("error", count=2)
        await reader.run("Choose them by a list")
        await upload.in_state("cancelled")
        assert "cancel file" in await reader.run("See who has done what")
    found = (await rig.sda("actions", "NOTES.TXT", "--json")).json
    assert [(each["action"], each["path"]) for each in found] == [
        ("cancel file", upload.key),
        ("retry file", upload.key),
    ]


async def test_reporting(rig, tmp_path):
    with following("operator/reports.md", tmp_path, rig.node.env, {"2027-01": "2000-01", "2027": "2999"}) as reader:
        assert ALICE in await reader.run("Print a report")
        await reader.run("Save it for a spreadsheet")
    rows = csv.DictReader((tmp_path / "report.csv").read_text("utf-8-sig").splitlines())
    assert sum(int(row["ready_files"]) for row in rows) >= 1


async def test_giving_access(rig, tmp_path):
    with following("operator/access.md", tmp_path, rig.node.env) as reader:
        assert len((await reader.run("Make a token")).split()) == 3
        await reader.run("Take access away")
    tokens = (await rig.sda("tokens", "list", "--json")).json
    assert {token["name"] for token in tokens if not token["revoked_at"]} == {"local", "on-call"}


async def test_fetching_from_a_partner(rig, tmp_path):
    upload = delivery(rig, "facility@example.org", tmp_path, "run-42/a.c4gh")
    async with configured(rig, **{"core-facility": {"user": upload.user, "url": tmp_path.as_uri()}}):
        with following("operator/partners.md", tmp_path, rig.node.env) as reader:
            await reader.run("Try it")
            assert "core-facility" in await reader.run("Watch it")
    await upload.expect("inbox")


async def test_making_a_webhooks_secret(tmp_path):
    with following("operator/notifications.md", tmp_path, {}) as reader:
        await reader.run("Make a webhook's secret")
    assert len(Webhook((tmp_path / "lab-secret").read_text().strip())._whsecret) == 32


async def test_exporting(rig, tmp_path):
    c4gh.generate(tmp_path / "their.key", tmp_path / "their.pub", b"", None)
    with following("operator/delivering.md", tmp_path, rig.node.env, rig.names) as reader:
        await reader.run("Export a dataset")
        await reader.run("Export one file")
    for path in ("delivery/kept.c4gh", "reads.bam.c4gh"):
        key = get_private_key(tmp_path / "their.key", None)
        assert decrypt((tmp_path / path).read_bytes(), key) == rig.kept.plaintext


async def test_checking_the_archive(rig, tmp_path):
    rig.archive.delete(await rig.kept.body_key())
    with following("operator/fixity.md", tmp_path, rig.node.env, rig.names) as reader:
        assert "Repaired: 1" in await reader.run("Check some files, or all")
        await reader.run("List what is damaged")
        await reader.run("Compare the storages with the database")


async def test_erasing(rig, tmp_path):
    await (upload := await rig.announced(ALICE, "withdrawn.c4gh")).ready()
    with following("operator/erasing.md", tmp_path, rig.node.env, {"EGAF00000000001": upload.accession_id}) as reader:
        await reader.run("Erase it", stdin=b"yes\n")
        assert "consent withdrawn" in await reader.run("Read the receipt")
    assert not await upload.bodies()


async def test_recovering(rig, tmp_path):
    for name in ("archive", "archive.key"):
        (tmp_path / name).symlink_to(rig.node.path / name)
    settings = rig.node.env | {"C4GH_PASSPHRASE": rig.node.env["SDA_KEY_PASSPHRASE"]}
    with following("operator/recovery.md", tmp_path, settings, rig.names) as reader:
        await reader.run("Save a catalog elsewhere")
        await reader.run("Read a file without this software")
        assert (tmp_path / "plain").read_bytes() == rig.kept.plaintext

        await rig.sda("catalog", "backup")
        async with rig.without(*DAEMONS):
            server = connect(rig.node.postgres.url(database="template1"))
            await server.execute("DROP DATABASE postgres WITH (FORCE)")
            await server.execute("CREATE DATABASE postgres TEMPLATE template0")
            await server.close()
            await reader.run("Rebuild the database")
    assert (await rig.kept.in_state("ready"))["accession_id"] == rig.kept.accession_id


async def test_replacing_the_key_and_retiring_a_storage(rig, tmp_path):
    """The node's old settings are of no use after these, so they come last."""

    async def restart_with(**settings):
        rig.node.env |= settings
        reader.environment |= settings
        for name in DAEMONS:
            await rig.supervisor.stop(name)
            await rig.start(name)

    shutil.copy(rig.node.path / "archive.pub", tmp_path / "old.pub")
    with following("operator/keys.md", tmp_path, rig.node.env) as reader:
        await reader.run("1. Make a new pair", stdin=b"a new phrase\n" * 2)
        await restart_with(
            SDA_PRIVATE_KEYS=f"{rig.node.env['SDA_PRIVATE_KEYS']},{tmp_path}/new.key",
            SDA_KEY_PASSPHRASE=f"{rig.node.env['SDA_KEY_PASSPHRASE']}\na new phrase",
        )
        await eventually(lambda: rig.database.fetchval("SELECT count(*) = 2 FROM workers WHERE cardinality(keys) = 2"))
        await reader.run("2. Rotate")
        for user in (ALICE, "facility@example.org"):
            await rig.sda("files", "cancel", "--user", user, "--state", "uploaded")
        await reader.run("3. Retire the old key")
    rig.public_key = read_public_key(tmp_path / "new.pub")

    (tmp_path / "archive-2").mkdir()
    further = {"SDA_ARCHIVE_2_LOCATION": str(tmp_path / "archive-2")}
    with following("operator/storages.md", tmp_path, rig.node.env | further) as reader:
        assert "archive-2" in await reader.run("Add a storage")
        await restart_with(**further)
        await reader.run("Retire a storage")
    assert await rig.bodies() == set()
    assert (await rig.sda("fixity", "check", "--all", "--deep")).status == 0
