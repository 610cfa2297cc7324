"""A node of the first release, with its real code, is upgraded while it runs and goes on under this one."""

import asyncio
import io
import json
import os
import shlex
import signal
import subprocess
import sys
import tarfile
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from functools import partial
from types import SimpleNamespace

import pytest

from sda_common.concurrency import in_thread
from sda_common.crypt4gh.keys import read_public_key
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.storage import load_storage
from sda_common.storage.names import ROLES, names_in
from tests.conftest import IMPATIENT
from tests.harness.central import Central
from tests.harness.commands import ROOT, run
from tests.harness.exports import exported_plaintext
from tests.harness.journey import Upload, stream
from tests.harness.rig import Rig, rigged
from tests.harness.waiting import eventually
from tests.mapper.test_datasets import state_of

FIRST_RELEASE = "11af66e"
RELEASED, WAITING = "EGAD00000000001", "EGAD00000000002"
SECRET, DECOMPOSED = "a password's hash", "A\u030asa"
_HAVE_THE_SECRET = """
    SELECT count(*) FROM (SELECT body FROM journal UNION ALL SELECT body FROM {}) AS messages
    WHERE position(convert_to($1, 'UTF8') IN body) > 0
"""
# The first release's timer for the cancelled file's body runs out, and an announcement is left as if by a crash.
_LEAVE_UNSENT = """
    UPDATE outbox SET status = 'unsent', due_at = now(), sender = 'a daemon that has stopped'
    WHERE routing_key = 'discard' AND status = 'unsent'
    OR routing_key = 'files.inbox' AND file_id IN (SELECT id FROM files WHERE filepath = 'unsent')
"""
# Files whose work waits in a queue or in the outbox at the upgrade, with the state that each has then.
PENDING = {"triggered": "uploaded", "accessioned": "verified", "withdrawn": "verified", "unsent": "uploaded"}
LEFT_OUT = ["notify", "collector"]
OLD_SETTINGS = {name: value for name, value in IMPATIENT.items() if name != "SDA_JANITOR_CATALOG_PAUSE_SECONDS"} | {
    "SDA_JANITOR_CATALOG_HOURS": "0.0001",  # a catalog at every round, which deletes the one before it
    "SDA_JANITOR_CATALOGS_KEPT": "1",
    "SDA_MAX_ATTEMPTS": "2",
    "SDA_RETRY_SECONDS": "600",  # as by default, the old daemons stop before they can use up a second attempt
}


@pytest.fixture(scope="module")
def old_code(tmp_path_factory):
    """The variables under which this Python runs the first release."""
    folder = tmp_path_factory.mktemp("release")
    packed = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(packed)) as source:
        source.extractall(folder, filter="data")
    return {"PYTHONPATH": f"{folder}:{folder / 'cmd'}"}


@asynccontextmanager
async def old_node(old_code, folder, storage):
    options = ["--storage", storage, "--backup", "--central", "none", *(f"--without={name}" for name in LEFT_OUT)]
    command = [sys.executable, "-P", "-m", "sda", "node", "up", "--dir", folder, *options]
    process = await asyncio.create_subprocess_exec(
        *command, env=os.environ | old_code | OLD_SETTINGS, stdout=subprocess.PIPE
    )
    try:
        assert (await asyncio.wait_for(process.stdout.readline(), 300)).startswith(b"ready")
        env = dict(line.split("=", 1) for line in shlex.split((folder / "env").read_text()))
        async with AsyncExitStack() as stack:
            database = Database(DatabaseSettings.load(environment=env), "test", patient=True)
            stack.push_async_callback(database.close)
            storages = {name: stack.enter_context(closing(load_storage(name, env))) for name in names_in(env)}
            assert await database.fetchval("SELECT max(version) FROM schema_versions") == 8
            yield SimpleNamespace(
                folder=folder,
                env=env,
                database=database,
                storages=storages,
                inbox=storages["inbox"],
                central=await stack.enter_async_context(Central(env)),
                public_key=read_public_key(folder / "archive.pub"),
                sda=lambda *arguments: run("sda", *arguments, env=env | old_code),
            )
    finally:
        process.terminate()
        await process.communicate()


@contextmanager
def frozen(node, *daemons):
    processes = [int((node.folder / "pids" / name).read_text()) for name in daemons]
    for process in processes:
        os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            os.kill(process, signal.SIGCONT)


async def in_the_outbox(upload, routing_key, status, attempts=0):
    query = """
        SELECT outbox.id FROM outbox
        LEFT JOIN journal ON journal.id = journal_id LEFT JOIN files ON files.id = outbox.file_id
        WHERE $1 IN (journal.inbox_path, files.inbox_path) AND (routing_key, status, attempts) = ($2, $3, $4)
    """
    return await eventually(partial(upload.rig.database.fetchval, query, upload.key, routing_key, status, attempts))


async def fill(node):
    """Files in every state that needs no daemon to stand still, each named for it."""
    names = ["mapped", "ready", "cancelled", "verified", "uploaded", "failed", "archived", *PENDING]
    files = {name: await Rig.new_upload(node, "old", name).announced() for name in names}
    files["submitted"] = Rig.new_upload(node, "old", "submitted.part")
    files["rejected"] = await Upload(node, "old", "rejected", b"plain").announced()
    for name in ("mapped", "ready", "cancelled"):
        await files[name].ready()
    for name in ("verified", "accessioned", "withdrawn"):
        await files[name].verified()
    await files["cancelled"].send("cancel")
    await node.central.order("mapping", RELEASED, [files["mapped"]])
    await node.central.order("release", RELEASED)
    await node.central.order("mapping", WAITING, [files["ready"], files["verified"]])
    await node.central.send(json.dumps(json.dumps({"type": "password.updated", "hash": SECRET})).encode())
    for name in ("rejected", "submitted"):
        await files[name].send("ingest")
        await files[name].in_state("rejected")
        await in_the_outbox(files[name], "discard", "handled")

    await node.database.execute("REVOKE INSERT ON headers FROM sda_ingest")
    await files["failed"].send("ingest")
    retry = await in_the_outbox(files["failed"], "ingest", "unsent", attempts=1)
    await node.database.execute("UPDATE outbox SET due_at = now() WHERE id = $1", retry)
    await files["failed"].in_state("failed")
    await node.database.execute("GRANT INSERT ON headers TO sda_ingest")
    await files["cancelled"].in_state("cancelled")
    await files["mapped"].until_event("inbox copy removed")
    return files


def contents(node):
    return {(name, entry.key) for name, storage in node.storages.items() for entry in storage.scan().entries}


async def upgrade_under_the_old_daemons(node, files):
    """They have work in every queue, and every reason to delete: a timer that has run out, and catalogs to prune."""
    with frozen(node, "verify"):
        await files["archived"].send("ingest")
        await in_the_outbox(files["archived"], "archived", "sent")
        with frozen(node, "ingest", "finalize", "mapper"):
            await files["submitted"].put()
            assert (await node.sda("files", "retry", files["submitted"].key)).status == 0
            await node.central.order("deprecate", WAITING)
            for name, kind in {"triggered": "ingest", "accessioned": "accession", "withdrawn": "cancel"}.items():
                await files[name].send(kind)
                await in_the_outbox(files[name], kind, "sent")
            await node.database.execute(_LEAVE_UNSENT)
            assert (await run("sda", "db", "migrate", env=node.env)).status == 0
    before = contents(node)
    prepared = await run("sda", "storage", "prepare", "--json", env=node.env)
    assert prepared.json == {"marked": list(ROLES)}

    for daemon in ("ingest", "mapper", "janitor"):
        log = node.folder / "logs" / f"{daemon}.log"
        await eventually(lambda: "the role has no rights in this database" in log.read_text())  # noqa: B023
    assert contents(node) >= before
    return before


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["posix", "s3"])
async def test_a_node_of_the_first_release_goes_on_with_nothing_lost(old_code, tmp_path, storage):
    async with old_node(old_code, tmp_path / "node", storage) as node:
        files = await fill(node)
        token = (await node.sda("tokens", "create", "from before")).out.strip()
        letters = {each["id"] for each in (await node.sda("dead-letters", "list", "--json")).json}
        assert (await node.sda("catalog", "backup", "-o", tmp_path / "catalog")).status == 0
        accented = Rig.new_upload(node, "old", DECOMPOSED)
        await in_thread(node.inbox.storage.write, accented.key, len(accented.content), stream(accented.content))
        await accented.expect("inbox")
        await accented.send("ingest")
        await accented.expect("verified")
        await (given_up := Rig.new_upload(node, "other", "never uploaded")).send("ingest")
        await given_up.in_state("rejected")
        assert (await node.sda("files", "cancel", given_up.key)).status == 0
        assert await node.database.fetchval(_HAVE_THE_SECRET.format("outbox"), SECRET) == 2
        before = await upgrade_under_the_old_daemons(node, files)
        for name, upload in files.items():
            assert (await upload.rows())[0]["state"] == (PENDING | {"mapped": "ready"}).get(name, name)

    async with rigged(tmp_path / "node", settings=IMPATIENT, without=LEFT_OUT) as rig:
        for upload in (*files.values(), accented):
            upload.rig = rig
        assert await rig.database.fetchval(_HAVE_THE_SECRET.format("tasks"), SECRET) == 0
        await accented.send("accession")
        await accented.expect("completed")
        assert {each["id"] for each in (await rig.sda("dead-letters", "list", "--json")).json} == letters
        assert len(letters) == 2
        assert (await rig.sda("jobs", "list", SDA_API_TOKEN=token, SDA_API_TOKEN_FILE="")).status == 0
        await go_on(rig, files)
        await check_the_report(rig)
        assert await rig.database.fetchval("SELECT count(*) FROM files WHERE inbox_path LIKE '%sa'") == 1
        [withdrawn] = await files["withdrawn"].rows()
        for name, key in before:  # the body of the failed file was never recorded, and stays all the same
            assert name in ("inbox", "catalog") or str(withdrawn["id"]) in key or rig.storage(name).exists(key)
        await restore_the_old_catalog(rig, files, tmp_path / "catalog")


async def go_on(rig, files):
    await files["uploaded"].send("ingest")
    assert (await rig.sda("files", "retry", files["failed"].key)).status == 0
    for name in ("uploaded", "submitted", "archived", "failed", "triggered"):
        await files[name].completed()
    await files["accessioned"].expect("completed")
    await files["withdrawn"].in_state("cancelled")
    await files["unsent"].expect("inbox")
    await files["verified"].send("accession")
    await rig.central.order("mapping", RELEASED, [files["mapped"], files["cancelled"]])
    for name in ("ready", "verified", "cancelled"):
        await files[name].until_event("inbox copy removed")

    assert await state_of(rig, WAITING) == ("deprecated", ["ready", "verified"])
    assert await state_of(rig, RELEASED) == ("released", ["cancelled", "mapped"])
    for name, upload in files.items():
        if name in ("mapped", "cancelled", "uploaded", "submitted", "archived", "failed", "triggered", "accessioned"):
            assert await exported_plaintext(rig, upload.accession_id) == upload.plaintext
    assert (await rig.sda("fixity", "check", "--all", "--json")).json["repaired"] == []
    assert [each for each in (await rig.sda("doctor", "--json")).json if each["result"] == "fault"] == []


async def check_the_report(rig):
    """One file was rejected and then cancelled. Another was rejected and tried again, which starts its time anew."""
    rows = {row["name"]: row for row in (await rig.sda("report", "--by", "user", "--json")).json["rows"]}
    assert rows["other"]["reasons"] == {"unknown": 1}
    is_anew = """
        SELECT triggered_at > at FROM files JOIN events ON file_id = files.id
        WHERE filepath = 'submitted.part' AND event = 'rejected'
    """
    assert await rig.database.fetchval(is_anew)


async def restore_the_old_catalog(rig, files, catalog):
    assert json.loads(catalog.read_text().partition("\n")[0])["version"] == 1
    await rig.database.execute("CREATE DATABASE anew")
    anew = {"SDA_DATABASE_URL": rig.node.postgres.url(database="anew"), "SDA_CATALOG_LOCATION": ""}

    assert (await rig.sda("catalog", "restore", catalog, **anew)).status == 0
    await rig.sda("storage", "prepare", **anew)

    listed = (await rig.sda("files", "list", "--json", **anew)).json
    states = {"mapped": "ready", "ready": "ready", "cancelled": "cancelled", "verified": "verified"}
    states |= {"accessioned": "verified", "withdrawn": "verified"}
    assert {file["filepath"]: file["state"] for file in listed} == states
    exported = await rig.sda(
        "export", files["mapped"].key, "--recipient", rig.node.path / "archive.pub", "-o", "-", **anew
    )
    assert exported.raw[124:] == files["mapped"].content[124:]
