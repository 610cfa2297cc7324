"""What is done to a whole node over the years. These tests share one, and each leaves it sound for the next."""

import asyncio
import json
import sys
from collections import Counter
from pathlib import Path
from uuid import uuid4

import pytest
from crypt4gh.keys import c4gh, get_private_key

from sda_common.crypt4gh.header import Header
from sda_common.crypt4gh.keys import Keyring, read_public_key
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.errors import BadUpload
from sda_common.pipeline import DAEMONS
from sda_common.reports import lookup
from sda_common.storage.layout import new_body_key
from tests.conftest import IMPATIENT
from tests.harness import uploads
from tests.harness.exports import exported_plaintext
from tests.harness.journey import Upload, read, stream
from tests.harness.rig import rigged
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

DATASET = "EGAD00000000001"


@pytest.fixture(scope="module")
async def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lifetime")
    c4gh.generate(folder / "new.private", folder / "new.pub", b"", None)
    async with rigged(folder, settings=IMPATIENT, without=["api", "notify", "collector"]) as rig:
        edited = uploads.cases(rig.public_key)["odd edit list"]
        rig.files = [Upload(rig, "old", "edited", edited.content, edited.plaintext)]
        rig.files += [rig.new_upload("old", str(number)) for number in range(110)]  # more than a rotation's batch
        await asyncio.gather(*(upload.put() for upload in rig.files))
        await asyncio.gather(*(upload.send("ingest") for upload in rig.files))
        await eventually(lambda: all(upload.received("verified") for upload in rig.files), 180)
        await asyncio.gather(*(upload.completed() for upload in rig.files))
        await rig.central.order("mapping", DATASET, rig.files[:3])
        await rig.central.order("release", DATASET)
        await rig.files[0].until_event("inbox copy removed")
        yield rig


async def assert_every_file_exports(rig, keyring):
    found = {file.inbox_path: file for file in await lookup.list_files(rig.database, lookup.Filter(state="ready"))}
    assert found.keys() == {upload.key for upload in rig.files}
    for upload in rig.files:
        assert await exported_plaintext(rig, upload.key, keyring) == upload.plaintext
        assert found[upload.key].accession_id == upload.accession_id


async def catalog_of(rig, path):
    assert (await rig.sda("catalog", "backup", "-o", path)).status == 0
    return path


async def test_a_backup_that_is_set_later_is_filled(rig, tmp_path):
    settings = {"SDA_BACKUP_LOCATION": str(tmp_path), "SDA_FIXITY_MB_PER_SECOND": "10000"}
    assert (await rig.sda("storage", "prepare", "--json", **settings)).json == {"marked": ["backup"]}
    async with rig.changed("janitor", **settings):
        await eventually(
            lambda: rig.database.fetchval("SELECT bool_and((backup_copy = 'good') IS TRUE) FROM files"), 180
        )
    assert {path.stem: path.read_bytes() for path in tmp_path.glob("???/*")} == {
        Path(key).stem: read(rig.archive, key) for key in await rig.bodies()
    }
    assert (await rig.sda("audit", "--json", **settings)).json == []


async def test_a_rotation_that_is_killed_is_resumed_and_the_old_key_can_go(rig, tmp_path):
    folder, old = rig.node.path, Keyring.load(rig.node.env)
    both = {"SDA_PRIVATE_KEYS": f"{folder}/archive.key,{folder}/new.private"}
    rotate = ["keys", "rotate", "--to", folder / "new.pub", "--json"]
    assert "restart these first: ingest@" in (await rig.sda(*rotate, **both)).err

    async def kill_it_midway(sql):
        await sql.execute("SELECT FROM headers ORDER BY file_id DESC LIMIT 1 FOR UPDATE")
        command = Path(sys.executable).with_name("sda")
        process = await asyncio.create_subprocess_exec(command, *rotate, env=rig.node.env | both)
        await eventually(lambda: rig.database.fetchval("SELECT count(*) FROM headers WHERE resealed"))
        process.kill()
        await process.wait()

    async with rig.changed("ingest", "verify", **both):
        await eventually(lambda: rig.database.fetchval("SELECT count(*) = 2 FROM workers WHERE cardinality(keys) = 2"))
        await rig.database.transact(kill_it_midway)
        listed = (await rig.sda("keys", "list", "--json", **both)).json
        assert [(key["files"], key["current"], key["workers"]) for key in listed] == [(11, False, 2), (100, True, 2)]
        assert listed[1]["key"] in (folder / "new.pub").read_text()

        rig.files.append(await rig.upload("old", "made for the old key"))
        await rig.files[-1].ready()
        resumed = await rig.sda(*rotate, **both)
        assert (resumed.status, resumed.json["rotated"]) == (0, 11)

        assert (await rig.sda("keys", "retire", folder / "archive.pub")).status == 0
        (folder / "new.private").replace(folder / "archive.key")

    for (header,) in await rig.database.fetch("SELECT header FROM headers"):
        with pytest.raises(BadUpload):
            old.open(Header.parse(header))
    rig.public_key = read_public_key(folder / "new.pub")
    await assert_every_file_exports(rig, Keyring([bytes(get_private_key(folder / "archive.key", None))]))

    def newest_catalog_has_the_new_key():
        lines = map(json.loads, max((folder / "catalog").glob("*.jsonl")).read_text().splitlines())
        return {line["key_id"] for line in lines if line["type"] == "file"} == {listed[1]["key"]}

    await eventually(newest_catalog_has_the_new_key)


async def test_a_dropped_database_is_restored_from_the_catalog(rig, tmp_path):
    awaiting = await rig.upload("old", "awaiting its accession")
    await awaiting.verified()
    before = (await rig.sda("files", "list", "--json")).json
    good = (await catalog_of(rig, tmp_path / "catalog")).read_text()
    settings = DatabaseSettings.load("X_", {"X_URL": rig.node.postgres.url(database="template1")})
    faulty = {
        "is cut short": good[: good.rindex('{"type":"end"')],
        "is damaged in line": good[:-20],
        "does not match its own checksum": good.replace("EGAF", "EGAF0"),
        "has format version 3": good.replace('"version":2', '"version":3'),
        "is not a catalog": "id,header\n",
    }

    async def restore(text):
        (tmp_path / "given").write_text(text)
        return await rig.sda("catalog", "restore", tmp_path / "given")

    async with rig.without(*(name for name in DAEMONS if name in rig.supervisor.running)):
        server = Database(settings, "test", patient=False)
        for statement in ("DROP DATABASE postgres WITH (FORCE)", "CREATE DATABASE postgres TEMPLATE template0"):
            await server.execute(statement)
        await server.close()
        for complaint, text in faulty.items():
            assert complaint in (await restore(text)).err
        assert (await restore("\ufeff" + good.replace("\n", "\r\n\r\n"))).status == 0
        assert (await rig.sda("files", "list", "--json")).json == before
        counted = {each["state"]: each["files"] for each in (await rig.sda("status", "--json")).json["states"]}
        assert Counter(counted) == Counter(file["state"] for file in before)

    await awaiting.completed()
    rig.files += [awaiting, new := await rig.upload("new")]
    await new.ready()
    await assert_every_file_exports(rig, Keyring.load(rig.node.env))
    dataset = (await rig.sda("datasets", "show", DATASET, "--json")).json
    assert (dataset["status"], dataset["file_count"]) == ("released", 3)


async def test_the_audit_compares_both_ways(rig):
    absent, short = [await upload.body_key() for upload in rig.files[:2]]
    bodies, unknown = {key: read(rig.archive, key) for key in (absent, short)}, new_body_key(uuid4())
    assert (await rig.sda("audit")).status == 0
    rig.archive.delete(absent)
    for key in (short, unknown):
        rig.archive.write(key, 1, stream(b"x"))

    result = await rig.sda("audit", "--json")

    found = {each["key"]: each["problem"] for each in result.json}
    assert (result.status, found) == (1, {absent: "missing", short: "wrong size", unknown: "unknown"})
    rig.archive.delete(unknown)
    for key, body in bodies.items():
        rig.archive.write(key, len(body), stream(body))
