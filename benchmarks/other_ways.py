"""The ways into and out of the node beside the pipeline's own, each with many small files and with a large one."""

import os
import tarfile
from dataclasses import dataclass
from functools import partial

from crypt4gh.keys import c4gh

from benchmarks.bench import awaiting, command, node, seconds, trigger
from benchmarks.figures import Figure
from tests.harness.uploads import key_packet, make_body, make_header
from tests.harness.waiting import eventually

DATASET = "EGAD00000000001"
BLOCK = 2**24
# What is timed here is the work, and not the pauses that let it gather.
SETTINGS = {
    "SDA_SOURCES_SETTLE_SECONDS": "0",
    "SDA_WATCH_INTERVAL_SECONDS": "0.5",
    "SDA_JANITOR_INTERVAL_SECONDS": "1",
    "SDA_JANITOR_CATALOG_PAUSE_SECONDS": "0",
}
_ALL_TAKEN_UP = "SELECT count(*) = $1 AND NOT bool_or(is_pending) FROM job_entries WHERE job_id = $2::text::uuid"
_ALL_CLEARED = "SELECT count(*) = $1 FROM files WHERE inbox_cleared"


@dataclass(frozen=True)
class Load:
    name: str
    files: int
    size: int

    def write(self, folder, public_key):
        folder.mkdir()
        for number in range(self.files):
            data_key = os.urandom(32)
            block = make_body(os.urandom(min(self.size, BLOCK)), data_key)
            with (folder / f"{number}.c4gh").open("wb") as file:
                file.write(make_header([key_packet(data_key)], public_key))
                file.writelines([block] * max(self.size // BLOCK, 1))


LOADS = [Load("2,000 files of 1 KiB", 2000, 1024), Load("one file of 1 GiB", 1, 2**30)]


async def in_and_out(bench):
    for load in LOADS:
        for _ in bench.runs:
            async with node(backup=True, settings=SETTINGS) as rig:
                load.write(rig.node.path / "delivery", rig.public_key)
                for work, step in STEPS.items():
                    os.sync()
                    bench.record(Figure(f"{work}: {load.name}", "s"), await step(rig, load))


async def until_done(rig, *words, **settings):
    result = await command(rig, *words, **settings)
    assert result.status == 0, result.out + result.err


async def collect(rig, load):
    source = f"{{user: lab, url: 'file://{rig.node.path / 'delivery'}'}}"
    (rig.node.path / "sources.yaml").write_text(f"sources: {{lab: {source}}}")
    await eventually(lambda: rig.database.fetch("SELECT FROM sources"))
    async with awaiting(rig, "files.inbox", load.files):
        return await seconds(until_done(rig, "sources", "run", "lab"))


async def submit(rig, user, entries, *arguments):
    job_id = (await command(rig, "submit", "--user", user, *arguments)).out.strip()
    await eventually(partial(rig.database.fetchval, _ALL_TAKEN_UP, entries, job_id), 600)


async def submit_a_list(rig, load):
    (listed := rig.node.path / "list").write_text("".join(f"{number}.c4gh\n" for number in range(load.files)))
    return await seconds(submit(rig, "lab", load.files, "--list", listed))


async def unpack(rig, load):
    (folder := rig.node.path / "inbox/packer").mkdir()
    with tarfile.open(folder / "all.tar", "w") as bundle:
        bundle.add(rig.node.path / "delivery", ".")
    os.sync()
    async with awaiting(rig, "files.inbox", load.files):
        return await seconds(submit(rig, "packer", load.files + 1, "all.tar"))


async def complete(rig, _):
    return await trigger(rig, "lab")


async def map_and_clear(rig, load):
    async def work():
        listed = await rig.database.fetchval("SELECT array_agg(accession_id) FROM files WHERE state = 'ready'")
        await rig.central.send({"type": "mapping", "dataset_id": DATASET, "accession_ids": listed})
        await eventually(partial(rig.database.fetchval, _ALL_CLEARED, load.files), 600)

    return await seconds(work())


async def check(rig, _, *options):
    return await seconds(until_done(rig, "fixity", "check", "--all", *options))


async def export(rig, _):
    output = ["--recipient", rig.node.path / "archive.pub", "-o", rig.node.path / "exported"]
    return await seconds(until_done(rig, "export", "lab/0.c4gh", *output))


async def write_catalog(rig, _):
    return await seconds(until_done(rig, "catalog", "backup", "-o", rig.node.path / "written"))


async def restore_catalog(rig, _):
    await rig.database.execute("CREATE DATABASE anew")
    anew = {"SDA_DATABASE_URL": rig.node.postgres.url(database="anew"), "SDA_CATALOG_LOCATION": ""}
    return await seconds(command(rig, "catalog", "restore", rig.node.path / "written", **anew))


async def rotate(rig, _):
    c4gh.generate(new := rig.node.path / "new", rig.node.path / "new.pub", b"", None)
    keys = {"SDA_PRIVATE_KEYS": f"{rig.node.env['SDA_PRIVATE_KEYS']},{new}"}
    for daemon in ("ingest", "verify"):
        await rig.supervisor.stop(daemon)
        await rig.start(daemon, **keys)
    return await seconds(until_done(rig, "keys", "rotate", "--to", rig.node.path / "new.pub", **keys))


STEPS = {
    "Collect from a folder": collect,
    "Submit by a list": submit_a_list,
    "Unpack a bundle and announce its members": unpack,
    "Trigger to completed, with a second copy": complete,
    "Map, and remove the uploads": map_and_clear,
    "Check both copies": check,
    "Check both copies and decrypt": lambda rig, load: check(rig, load, "--deep"),
    "Export one file": export,
    "Write a catalog": write_catalog,
    "Restore it to an empty database": restore_catalog,
    "Rotate the key": rotate,
}
