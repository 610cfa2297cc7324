"""Moving an archive, delivering a dataset, and taking over another system's archive."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.bench import awaiting, node, seconds, trigger
from benchmarks.figures import Figure
from benchmarks.other_ways import DATASET, Load, until_done
from tests.harness.uploads import key_packet, make_body, make_header
from tests.harness.waiting import eventually
from tests.harness.workbench import connect
from tests.imports.old_systems import Neic, sha256

LOADS = [Load("8 files of 512 MiB", 8, 2**29), Load("2,000 files of 1 KiB", 2000, 1024)]
# Each file is read from the disk, and is durable before the next is begun, as it has to be before its source goes.
PLAIN_COPY = """
import os, pathlib, shutil, sys
source, target = map(pathlib.Path, sys.argv[1:])
for path in source.glob("???/*"):
    (copy := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, copy)
    for each in (copy, copy.parent):
        os.fsync(descriptor := os.open(each, os.O_RDONLY))
        os.close(descriptor)
"""

ROWS = 1_000_000
# Every row has the same header and content, which costs the import what a million different ones would.
SEED = f"""
    WITH files AS (
        INSERT INTO sda.files SELECT id, 'EGAF' || lpad(n::text, 11, '0'), 'user' || n % 100 || '@example.org',
            'run' || n / 1000 || '/sample' || n || '.cram.c4gh', NULL, id, $1, 1000, $2
        FROM (SELECT n, md5(n::text)::uuid AS id FROM generate_series(1, {ROWS}) AS n) AS numbers
        RETURNING id, stable_id
    ), checksums AS (
        INSERT INTO sda.checksums
        SELECT id, sums.* FROM files, unnest('{{UPLOADED, ARCHIVED, UNENCRYPTED}}'::text[], $3::text[]) AS sums
    ), events AS (
        INSERT INTO sda.file_event_log
        SELECT id, unnest('{{registered, uploaded, submitted, archived, verified, ready}}'::text[]) FROM files
    ), datasets AS (
        INSERT INTO sda.datasets SELECT 'EGAD' || lpad(n::text, 11, '0'), n FROM generate_series(0, {ROWS // 1000}) AS n
    )
    INSERT INTO sda.file_dataset SELECT id, substr(stable_id, 5)::int / 1000 FROM files
"""
INDEXES = """
    CREATE INDEX ON sda.files (id); CREATE INDEX ON sda.checksums (file_id);
    CREATE INDEX ON sda.file_dataset (dataset_id); ANALYZE
"""


def uncache(folder):
    os.sync()
    for path in folder.glob("???/*"):
        with path.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


async def plain_copy(source, target):
    uncache(source)
    took = await seconds(asyncio.to_thread(subprocess.check_call, [sys.executable, "-c", PLAIN_COPY, source, target]))
    shutil.rmtree(target)
    uncache(source)
    return took


async def move_and_export(bench):
    for load in LOADS:
        with tempfile.TemporaryDirectory(prefix="sda-bench-") as second:
            async with node(settings={"SDA_ARCHIVE_2_LOCATION": second}) as rig:
                await _release(rig, load)
                folders, names = [rig.node.path / "archive", Path(second)], ["archive", "archive-2"]
                for run in bench.runs:
                    source, target = run % 2, 1 - run % 2
                    plain = await plain_copy(folders[source], rig.node.path / "copy")
                    output = ["--recipient", rig.node.path / "archive.pub", "-o", rig.node.path / "exported"]
                    export = await seconds(until_done(rig, "export", DATASET, *output))
                    shutil.rmtree(rig.node.path / "exported")
                    uncache(folders[source])
                    move = await seconds(
                        until_done(rig, "storage", "move", "--from", names[source], "--to", names[target])
                    )
                    bench.record(Figure(f"A plain copy with fsync of {load.name}", "s"), plain)
                    bench.record(Figure(f"Move {load.name}", yardstick="That copy", at_least=0.8), plain / move)
                    bench.record(Figure(f"Export {load.name} as a dataset", yardstick="That copy"), plain / export)


async def _release(rig, load):
    load.write(rig.node.path / "delivery", rig.public_key)
    async with awaiting(rig, "files.inbox", load.files):
        (rig.node.path / "delivery").rename(rig.node.path / "inbox/lab")
    await trigger(rig, "lab")
    listed = await rig.database.fetchval("SELECT array_agg(accession_id) FROM files")
    await rig.central.send({"type": "mapping", "dataset_id": DATASET, "accession_ids": listed})
    await rig.central.send({"type": "release", "dataset_id": DATASET})
    await eventually(lambda: rig.database.fetchval("SELECT bool_and(inbox_cleared) FROM files"), 600)


async def import_a_million(bench):
    """Once, whatever the number of runs. The node's daemons are at work meanwhile, and begin to prove the files."""
    with tempfile.TemporaryDirectory(prefix="sda-bench-") as folder:
        async with node(settings={"SDA_ARCHIVE_2_LOCATION": folder, "SDA_ARCHIVE_2_READ_ONLY": "true"}) as rig:
            await rig.database.execute("CREATE DATABASE old")
            await _fill(rig, url := rig.node.postgres.url(database="old"), Path(folder))
            for work in ("Import a million files in 1,001 datasets", "Run that import again"):
                started = time.perf_counter()
                peak = await _peak_megabytes_of(rig, "import", "neic", "--from", url)
                bench.record(Figure(work, "s", at_most=600), time.perf_counter() - started)
                bench.record(Figure(f"{work}: the command's peak memory", "MB"), peak)
            assert await rig.database.fetchval("SELECT count(*) FROM dataset_files") == ROWS


async def _peak_megabytes_of(rig, *words):
    command, peak = [Path(sys.executable).with_name("sda"), *words], 0
    with psutil.Popen(command, env=os.environ | rig.node.env, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            await asyncio.sleep(0.1)
    assert process.returncode == 0
    return peak / 1e6


async def _fill(rig, url, folder):
    plaintext, data_key, old = os.urandom(1000), os.urandom(32), connect(url)
    header, body = make_header([key_packet(data_key)], rig.public_key), make_body(plaintext, data_key)
    await old.execute(Neic.SCHEMA)
    await old.fetch_unhurried(
        SEED, len(body), header.hex(), [sha256(each) for each in (header + body, body, plaintext)]
    )
    await old.run(lambda sql: sql.execute(INDEXES))
    for number, (key,) in enumerate(await old.fetch("SELECT archive_file_path FROM sda.files")):
        if number % 50_000 == 0:  # a file cannot have many more names than that
            (first := folder / key).write_bytes(body)
        else:
            os.link(first, folder / key)
    await old.close()
    os.sync()
