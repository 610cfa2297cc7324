import hashlib
import shutil

import pytest
from crypt4gh.keys import c4gh

from sda_common.crypt4gh.keys import read_public_key
from sda_common.errors import Outage, SdaError
from sda_common.reports import health
from tests.harness.exports import exported_plaintext
from tests.harness.folders import contents_of, unmounted
from tests.harness.manual import following
from tests.harness.uploads import flip, key_pair
from tests.imports.old_systems import LocalEga, Neic
from tests.mapper.test_datasets import state_of
from tests.sda.test_dataset_export import Recipient


@pytest.fixture
async def neic(workbench):
    yield (old := await Neic.beside(workbench))
    await old.database.close()


@pytest.fixture
async def localega(workbench):
    yield (old := await LocalEga.beside(workbench))
    await old.database.close()


async def row_of(bench, file):
    [row] = await bench.database.fetch("SELECT * FROM files WHERE accession_id = $1", file.accession_id)
    return row


async def prove(bench):
    await bench.chores("check fixity")
    await bench.work("verify")


def counts(result, *names):
    return [result.json[name] for name in names]


async def test_the_manuals_commands_rehearse_and_import(workbench, neic, tmp_path):
    file, names = await neic.add("a.c4gh"), {"postgresql://reader@old-db.example.org/sda": f"'{neic.url}'"}
    with following("installer/switching.md", tmp_path, workbench.settings, names) as reader:
        await reader.run("Rehearse")
    assert (await row_of(workbench, file))["state"] == "ready"


async def test_an_archive_is_taken_over_in_place_exported_at_once_and_proven_later(workbench, neic, dataset):
    new, old = await neic.add("run/new.c4gh"), await neic.add("ann_example.org/run/old.c4gh", "error")
    cancelled = await neic.add("cancelled.c4gh", "disabled")
    await neic.add("deleted.c4gh", "disabled", stable_id=None)
    await neic.add("late.c4gh", "verified", stable_id=None)
    await neic.map(dataset, [new, old], "registered", "released")
    await neic.map("aa-Dataset-x1", [new], "registered", "released", "deprecated")
    before = contents_of(neic.archive) | contents_of(neic.backup)

    rehearsal = await neic.run_import("--dry-run")
    assert await workbench.database.fetchval("SELECT count(*) + (SELECT count(*) FROM datasets) FROM files") == 0
    result = await neic.run_import()

    assert rehearsal.json == result.json | {"dry_run": True}
    assert [result.status, *counts(result, "files", "second_copies", "datasets", "problems")] == [0, 3, 3, 2, 0]
    assert [(each["kind"], each["name"]) for each in result.json["findings"]] == [
        ("on_its_way", "ann@example.org/late.c4gh")
    ]
    assert await state_of(workbench, "aa-Dataset-x1") == ("deprecated", ["run/new.c4gh"])
    assert (await row_of(workbench, cancelled))["state"] == "cancelled"
    assert (await (recipient := Recipient(workbench)).export(dataset)).status == 0
    assert recipient.received() == {"run/new.c4gh": new.plaintext, "run/old.c4gh": old.plaintext}
    assert (await health.health(workbench.database)).unproven == 3

    await prove(workbench)

    assert (await health.health(workbench.database)).unproven == 0
    assert (await row_of(workbench, new))["decrypted_md5"] == hashlib.md5(new.plaintext).hexdigest()
    assert contents_of(neic.archive) | contents_of(neic.backup) == before
    assert (await workbench.sda("audit")).status == 0


async def test_a_bad_row_is_reported_by_name_stays_out_and_stops_nothing_else(workbench, neic, user, dataset):
    [ours] = await workbench.ready(user, "ours")
    good, odd = await neic.add("good"), await neic.add("../../odd\x1b[2J")
    bad = {
        "no body": await neic.add("no body"),
        "cut": await neic.add("cut"),
        "other key": await neic.add("other key", recipient=key_pair()[1]),
        "no header": await neic.add("no header", header="not hex"),
        "no checksum": await neic.add("no checksum"),
        "taken ID": await neic.add("taken ID", stable_id=ours.accession_id),
        "long key": await neic.add("long key", archive_file_path="0" * 300),
        "outside": await neic.add("outside", archive_file_path=f"../archive-2/{good.key}"),
    }
    (neic.archive / bad["no body"].key).unlink()
    (neic.archive / bad["cut"].key).write_bytes(bad["cut"].body[:-1])
    await neic.database.execute("DELETE FROM sda.checksums WHERE file_id = $1", bad["no checksum"].id)
    await neic.map(dataset, [good, odd, bad["cut"], bad["taken ID"]], "released")

    result = await neic.run_import()

    assert (result.status, result.json["files"]) == (1, 2)
    assert {each["name"].partition("/")[2]: each["kind"] for each in result.json["findings"]} == {
        "no body": "no_body",
        "outside": "no_body",
        "cut": "wrong_size",
        "no checksum": "no_checksum",
        "other key": "bad_header",
        "no header": "bad_header",
        "taken ID": "conflict",
        "long key": "no_body",
    }
    delivery = await (recipient := Recipient(workbench)).export(dataset, "--json")
    assert list(delivery.json["failed"]) == [bad["cut"].accession_id]

    (neic.archive / bad["cut"].key).write_bytes(bad["cut"].body)
    await neic.add("shared body", archive_file_path=good.key)
    again = await neic.run_import()
    assert counts(again, "files", "known_files", "problems") == [1, 2, 8]
    await recipient.export(dataset)
    assert recipient.received() == {
        "good": good.plaintext,
        "cut": bad["cut"].plaintext,
        f"{odd.id}.c4gh": odd.plaintext,
    }


async def test_a_second_run_catches_up_and_undoes_nothing_that_the_node_has_done(workbench, neic, dataset):
    first, erased, withdrawn = [await neic.add(name) for name in ("first", "erased", "withdrawn")]
    late, revived = await neic.add("late", "verified", stable_id=None), await neic.add("revived", "disabled")
    await neic.map(dataset, [first, erased], "registered")
    (neic.backup / first.key).unlink()
    await neic.run_import()
    await workbench.sda("files", "erase", erased.accession_id, "--reason=x", "--yes", "--wait=0")
    (neic.backup / first.key).write_bytes(first.body)
    await neic.change(late, stable_id=late.accession_id)
    await neic.log(withdrawn, "disabled")
    await neic.map(dataset, [late, revived], "released")

    result = await neic.run_import()

    assert counts(result, "files", "second_copies", "changed_datasets", "erased_files") == [1, 2, 1, 1]
    assert [(each["kind"], each["accession_id"]) for each in result.json["findings"]] == [
        ("withdrawn", withdrawn.accession_id)
    ]
    assert await state_of(workbench, dataset) == ("released", ["first", "late", "revived"])
    assert (await row_of(workbench, first))["backup_copy"] == "good"

    await workbench.central.order("mapping", dataset, [first])
    await workbench.central.order("deprecate", dataset)
    await workbench.work("mapper")
    assert counts(await neic.run_import(), "files", "second_copies", "changed_datasets") == [0, 0, 0]
    assert await state_of(workbench, dataset) == ("deprecated", ["first"])


async def test_a_file_that_fails_its_proof_is_never_called_proven_and_is_repaired_if_it_can_be(
    workbench, neic, dataset
):
    rotten, mislabelled = await neic.add("rotten"), await neic.add("mislabelled")
    (neic.archive / rotten.key).write_bytes(flip(rotten.body, 50))
    wrong = "UPDATE sda.checksums SET checksum = repeat('0', 64) WHERE file_id = $1 AND source = 'UNENCRYPTED'"
    await neic.database.execute(wrong, mislabelled.id)
    await neic.map(dataset, [rotten, mislabelled], "released")
    await neic.run_import()

    await prove(workbench)

    assert {file.id for file in await health.damaged(workbench.database, None, 0)} == {rotten.id, mislabelled.id}
    assert (await health.health(workbench.database)).unproven == 2
    await prove(workbench)
    assert [file.id for file in await health.damaged(workbench.database, None, 0)] == [mislabelled.id]
    assert (await health.health(workbench.database)).unproven == 1
    assert await exported_plaintext(workbench, rotten.accession_id) == rotten.plaintext
    assert list((await Recipient(workbench).export(dataset, "--json")).json["failed"]) == [mislabelled.accession_id]
    with pytest.raises(SdaError, match="has failed its proof"):
        await exported_plaintext(workbench, mislabelled.accession_id)
    assert await workbench.database.fetchval("SELECT array_agg(id) FROM sda.files") == [rotten.id]


async def test_a_file_is_proven_or_found_damaged_even_if_its_backup_cannot_be_made(workbench, neic):
    good, rotten = await neic.add("good"), await neic.add("rotten")
    (neic.archive / rotten.key).write_bytes(flip(rotten.body, 50))
    for file in (good, rotten):
        (neic.backup / file.key).unlink()
    await workbench.add_storage("backup", max_gb=1e-9)
    await neic.run_import()

    await prove(workbench)

    assert (await row_of(workbench, good))["body_seal"]
    assert (await row_of(workbench, rotten))["archive_copy"] == "damaged"


async def test_an_old_archive_stays_usable_when_its_erased_bodies_are_deleted_by_hand(workbench, neic):
    first = await neic.add("first")
    await neic.run_import()
    second = await neic.add("second")
    await neic.run_import()
    await workbench.database.execute("UPDATE storages SET sample_keys = sample_keys[:1]")

    await workbench.sda("files", "erase", first.accession_id, "--reason=x", "--yes", "--wait=0")
    (neic.archive / first.key).unlink()

    assert (await workbench.storages.open("archive-2")).exists(second.key)


async def test_headers_for_a_key_that_the_daemons_lack_are_stored_under_one_that_they_have(workbench, neic, tmp_path):
    await workbench.workers("ingest")
    c4gh.generate(tmp_path / "old", tmp_path / "old.pub", b"", None)
    file = await neic.add("a", recipient=read_public_key(tmp_path / "old.pub"))

    assert (await neic.run_import(SDA_PRIVATE_KEYS=str(tmp_path / "old"))).json["files"] == 1

    await prove(workbench)
    assert (await row_of(workbench, file))["body_seal"]


async def test_an_old_archive_that_is_not_mounted_is_away_and_not_damaged(workbench, neic):
    file = await neic.add("a")
    await neic.run_import()
    with unmounted(neic.archive):
        with pytest.raises(Outage, match="seems not to be mounted"):
            await workbench.chores("check fixity")
        assert "seems not to be mounted" in (await neic.run_import()).err
        assert await exported_plaintext(workbench, file.accession_id) == file.plaintext
    assert (await row_of(workbench, file))["archive_copy"] == "good"


async def test_an_old_archive_that_is_not_read_only_becomes_the_nodes_own(workbench, neic):
    file = await neic.add("a")
    workbench.env["SDA_ARCHIVE_2_READ_ONLY"] = "false"
    assert "sda import" in (await workbench.sda("storage", "prepare")).err

    await neic.run_import()
    shutil.rmtree(neic.archive / ".sda")  # as if that run had been cut off before its end
    await workbench.database.execute("UPDATE storages SET marked_at = NULL WHERE name = 'archive-2'")
    assert (await neic.run_import(SDA_LAYOUT_STYLE="sda")).status == 0
    assert (await row_of(workbench, file))["inbox_path"] == "ann_example.org/a"
    await workbench.sda("files", "erase", file.accession_id, "--reason=x", "--yes", "--wait=0")
    await workbench.chores("delete unwanted")

    assert [path.name for path in neic.archive.iterdir()] == [".sda"]


async def test_imported_files_come_back_from_a_catalog(workbench, neic, tmp_path):
    file = await neic.add("a")
    await neic.run_import()
    await workbench.sda("catalog", "backup", "-o", tmp_path / "catalog")
    empty, recipient = {"SDA_DATABASE_URL": await workbench.other_database()}, Recipient(workbench)
    shutil.rmtree(neic.backup)

    await workbench.sda("catalog", "restore", tmp_path / "catalog", **empty)

    result = await workbench.sda("export", file.accession_id, "--recipient", recipient.public_key, "-o", "-", **empty)
    assert result.raw.endswith(file.body)


async def test_an_unknown_schema_and_a_wrong_database_are_refused_and_no_password_is_shown(workbench, neic):
    await neic.add("a")
    await neic.database.execute("INSERT INTO sda.dbschema_version VALUES (25)")
    assert "has version 25" in (await neic.run_import()).err
    assert "no database of LocalEGA" in (await workbench.sda("import", "localega", "--from", neic.url)).err
    for url in (neic.url.replace("@", "s3cret@"), "postgresql://ann:s3cret@127.0.0.1:s3cret/sda", "ann:s3cret"):
        refused = await workbench.sda("import", "neic", "--from", url)
        assert (refused.status, refused.err.count("\n"), "s3cret" in refused.err) == (2, 1, False)
    assert await workbench.database.fetchval("SELECT count(*) FROM files") == 0


async def test_localegas_files_arrive_with_either_checksum_and_its_lists_are_replaced(workbench, localega, dataset):
    first, second = await localega.add("run_a.bam", dataset), await localega.add("run_a.bam", dataset, "md5")
    await localega.database.execute("INSERT INTO dataset_table VALUES ($1, true, false)", dataset)

    assert counts(await localega.run_import(), "files", "second_copies", "datasets", "problems") == [2, 2, 1, 0]

    await (recipient := Recipient(workbench)).export(dataset)
    assert sorted(recipient.received().values()) == sorted([first.plaintext, second.plaintext])
    await prove(workbench)
    assert (await row_of(workbench, second))["decrypted_sha256"] == hashlib.sha256(second.plaintext).hexdigest()

    await localega.database.execute("DELETE FROM dataset_file_table WHERE file_stable_id = $1", first.accession_id)
    assert counts(await localega.run_import(), "files", "known_files", "changed_datasets", "problems") == [0, 2, 1, 0]
    assert await state_of(workbench, dataset) == ("released", ["run_a.bam.c4gh"])
