import csv
import hashlib
from uuid import uuid4

from crypt4gh.keys import c4gh, get_private_key
from hypothesis import given
from hypothesis import strategies as st

from sda.archive.export_paths import Member, assign_paths
from tests.harness.folders import contents_of
from tests.harness.uploads import decrypt, flip


class Recipient:
    def __init__(self, bench, name="recipient"):
        self.bench, self.folder, self.public_key = bench, bench.folder / "out", bench.folder / f"{name}.pub"
        c4gh.generate(bench.folder / name, self.public_key, b"", None)
        self._private_key = get_private_key(bench.folder / name, lambda: "")

    async def export(self, dataset, *options):
        return await self.bench.sda("export", dataset, "--recipient", self.public_key, "-o", self.folder, *options)

    def received(self):
        """The plaintexts by their paths, after checking each against the manifest."""
        plaintexts = {}
        for row in csv.DictReader((self.folder / "manifest.csv").read_text().splitlines()):
            content = (self.folder / row["path"]).read_bytes()
            plaintexts[row["path"].removeprefix("./")] = plaintext = decrypt(content, self._private_key)
            assert (row["sha256"], int(row["size"])) == (hashlib.sha256(content).hexdigest(), len(content))
            kind = "sha256" if row["decrypted_sha256"] else "md5"
            assert row[f"decrypted_{kind}"] == hashlib.new(kind, plaintext).hexdigest()
        return plaintexts


async def test_a_dataset_arrives_under_its_paths_with_a_manifest_and_is_recorded(workbench, dataset):
    uploads = await workbench.ready("ann", "run 1/Åsa.bam.c4gh", "=cmd.c4gh", "manifest.csv", "same.c4gh")
    uploads += await workbench.ready("bob", "same.c4gh")
    await workbench.ready("bob", "in no dataset")
    await workbench.released(dataset, uploads)

    result = await (recipient := Recipient(workbench)).export(dataset.lower(), "--json")

    first, second = sorted(uploads[3:], key=lambda upload: upload.accession_id)
    assert (result.status, result.json["written"], result.err.startswith("Exporting: ")) == (0, 5, True)
    assert recipient.received() == {
        "run 1/Åsa.bam.c4gh": uploads[0].plaintext,
        "=cmd.c4gh": uploads[1].plaintext,
        f"{uploads[2].accession_id}/manifest.csv": uploads[2].plaintext,
        "same.c4gh": first.plaintext,
        f"{second.accession_id}/same.c4gh": second.plaintext,
    }
    assert (await workbench.sda("actions", "--json")).json[0]["target"].startswith(f"{dataset} for the key ")
    assert all(["exported" in await upload.events() for upload in uploads])


async def test_an_export_goes_on_where_it_was_and_takes_another_copy_for_a_damaged_one(workbench, user, dataset):
    await workbench.add_storage("backup")
    uploads = whole, spoilt, damaged, lost = await workbench.ready(user, "whole", "spoilt", "damaged", "lost")
    await workbench.released(dataset, uploads)
    (workbench.folder / "archive" / await damaged.body_key()).write_bytes(flip(await damaged.body(), 50))
    hidden = [workbench.folder / name / await lost.body_key(name) for name in ("archive", "backup")]
    for path in hidden:
        path.rename(f"{path}.hidden")
    recipient = Recipient(workbench)

    first = await recipient.export(dataset, "--json")

    assert (first.status, first.json["written"], list(first.json["failed"])) == (1, 3, [lost.accession_id])
    assert sorted(path.name for path in recipient.folder.iterdir()) == [".sda", "damaged", "spoilt", "whole"]
    assert (await damaged.rows())[0]["archive_copy"] == "damaged"

    hidden[1].with_name(f"{hidden[1].name}.hidden").rename(hidden[1])
    (recipient.folder / "spoilt").write_bytes(flip((recipient.folder / "spoilt").read_bytes(), -5))
    before = (recipient.folder / whole.filepath).read_bytes()
    second = await recipient.export(dataset, "--json")

    assert (second.status, second.json["written"], second.json["kept"]) == (0, 2, 2)
    assert recipient.received() == {upload.filepath: upload.plaintext for upload in uploads}
    assert (recipient.folder / whole.filepath).read_bytes() == before

    await workbench.released(dataset, [whole, damaged, lost])
    third = await recipient.export(dataset, "--json")
    assert (third.status, third.json["strays"]) == (1, [spoilt.filepath])


async def test_only_a_released_dataset_is_exported_and_only_to_a_folder_of_its_own(workbench, user, dataset):
    uploads, recipient = await workbench.ready(user, "sub/a"), Recipient(workbench)
    await workbench.central.order("mapping", dataset, uploads)
    await workbench.work("mapper")
    assert "has not been released" in (await recipient.export(dataset)).err
    await workbench.central.order("deprecate", dataset)
    await workbench.work("mapper")
    assert "--allow-deprecated" in (await recipient.export(dataset)).err
    assert not recipient.folder.exists()

    recipient.folder.mkdir()
    (recipient.folder / "notes").touch()
    assert "is not empty" in (await recipient.export(dataset, "--allow-deprecated")).err
    (recipient.folder / "notes").unlink()
    assert (await recipient.export(dataset, "--allow-deprecated")).status == 0
    assert "another key" in (await Recipient(workbench, "other").export(dataset, "--allow-deprecated")).err

    outside = (recipient.folder / "sub").rename(workbench.folder / "outside")
    (outside / "a").unlink()
    (recipient.folder / "sub").symlink_to(outside)
    before = contents_of(outside)
    assert (await recipient.export(dataset, "--allow-deprecated")).status == 1
    assert contents_of(outside) == before


NAMES = st.sampled_from(["a", "A", "b", "..", ".", "", "..\\x", "é" * 128, "manifest.csv", "EGAF1"])


@given(st.lists(st.tuples(st.sampled_from(["EGAF1", "EGAF2", "../up"]), st.lists(NAMES, min_size=1, max_size=3))))
def test_every_file_gets_a_path_of_its_own_inside_the_folder(files):
    members = [Member(uuid4(), accession_id, "/".join(names), 0) for accession_id, names in files]

    paths = [path.lower() for path in assign_paths(members, ["manifest.csv"]).values()]

    assert len({*paths, "manifest.csv"}) == len(members) + 1
    assert not any(other.startswith(f"{path}/") for path in [*paths, "manifest.csv"] for other in paths)
    assert all(name not in ("", ".", "..") and len(name.encode()) < 256 for path in paths for name in path.split("/"))
    assert "\\" not in "".join(paths)
