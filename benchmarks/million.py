"""The operator's views, and the pipeline, over a database that holds a million files."""

import sys
import time
from functools import partial

import aiohttp

from benchmarks.bench import command, node, seconds
from benchmarks.figures import Figure
from benchmarks.small_files import seconds_for
from tests.harness.commands import run
from tests.harness.waiting import eventually

# A year of ready files, each with its events, and among them a thousand that failed and a thousand that wait.
# The last 100,000 are in no dataset yet, and so have their uploads in the inbox.
SEED = """
    SET session_replication_role = replica;  -- no triggers: the rows are written as they would have ended up
    INSERT INTO files (
        created_at, state_since, username, filepath, inbox_path, correlation_id, state, size, encrypted_sha256,
        body_size, body_sha256, body_seal, decrypted_size, decrypted_sha256, decrypted_md5, accession_id,
        triggered_at, answered_at
    )
    SELECT at, at, 'user' || n % 100, n || '.cram.c4gh', 'user' || n % 100 || '/' || n || '.cram.c4gh', md5(n::text),
        CASE n % 1000 WHEN 0 THEN 'failed' WHEN 1 THEN 'verified' ELSE 'ready' END::file_state,
        n, sum, n, sum, sum, n, sum, md5(sum), CASE WHEN n % 1000 > 1 THEN 'EGAF9' || lpad(n::text, 11, '0') END,
        at - '1 minute'::interval, CASE WHEN n % 1000 > 1 THEN at END
    FROM generate_series(1, 1000000) AS n, repeat(md5(n::text), 2) AS sum,
        LATERAL (SELECT now() - (1000000 - n) * '30 seconds'::interval AS at) AS times;
    INSERT INTO accessions SELECT accession_id, decrypted_sha256 FROM files WHERE accession_id IS NOT NULL;
    INSERT INTO datasets (id, mapped_at)
    SELECT 'EGAD9' || lpad(n::text, 11, '0'), now() FROM generate_series(0, 899) AS n;
    INSERT INTO dataset_files (dataset_id, accession_id)
    SELECT 'EGAD9' || lpad((size / 1000)::text, 11, '0'), accession_id
    FROM files WHERE state = 'ready' AND size < 900000;
    INSERT INTO inbox_entries (inbox_path, version, sha256, username, size, since)
    SELECT inbox_path, 'seeded', encrypted_sha256, username, size, created_at FROM files WHERE size >= 900000;
    INSERT INTO actions (actor, action, target) SELECT 'token seeded', 'retry file', id FROM files WHERE size % 10 = 0;
    INSERT INTO copies (storage, key, file_id, condition, checked_at)
    SELECT 'archive', left(id::text, 3) || '/' || id, id, 'good', state_since FROM files;
    INSERT INTO events (at, file_id, event, correlation_id) SELECT created_at, id, state, correlation_id FROM files;
    INSERT INTO journal (received_at, correlation_id, type, inbox_path)
    SELECT created_at, correlation_id, 'ingest', inbox_path FROM files WHERE created_at > now() - '89d'::interval;
    INSERT INTO tasks (created_at, ended_at, status, kind, owner, file_id, inbox_path)
    SELECT now(), now(), 'done', kind, username, id, inbox_path
    FROM files, unnest('{trigger, archive, verify, files.verified, accession, files.completed}'::text[]) AS kind
    WHERE created_at > now() - '89d'::interval OR state = 'verified' AND kind = 'files.verified';
    UPDATE broker_watch SET delivered_until = now();
    INSERT INTO tallies SELECT state, backup_copy, count(*) FROM files GROUP BY state, backup_copy;
    INSERT INTO copy_tallies SELECT storage, 'kept', count(*), sum(size) FROM copies GROUP BY storage;
    RESET session_replication_role;
"""
# Too few for PostgreSQL to vacuum, and enough to leave no page untouched. So no query can do with an index alone.
CHECKED = "UPDATE files SET checked_at = now() WHERE state = 'ready' AND size % 7 = 0"
# A large submission that waits for ingest. That is the costliest wait to explain, as a trigger names only a path.
BACKLOG = """
    INSERT INTO files (username, filepath, inbox_path, correlation_id, state)
    SELECT 'many', n || '.c4gh', 'many/' || n || '.c4gh', md5(n::text), 'uploaded' FROM generate_series(1, 100000) AS n;
    WITH triggers AS (
        INSERT INTO journal (correlation_id, type, inbox_path)
        SELECT correlation_id, 'ingest', inbox_path FROM files WHERE username = 'many' RETURNING id, inbox_path
    )
    INSERT INTO tasks (kind, owner, journal_id, inbox_path) SELECT 'trigger', 'many', id, inbox_path FROM triggers;
"""
ACCESSION = "EGAF900000500500"
COMMANDS = {
    "`sda status`": ["status"],
    "`sda stuck`": ["stuck"],
    "`sda files show`": [f"files show {ACCESSION}"],
    "The slowest search or list": [
        *("files list --path 500500.CRAM", "files list --user USER7", "files list --path none"),
        *("inbox list", "inbox list --user user7", "inbox list --kind rejected"),
        *("users list", "users show user7", "actions none", "dead-letters list --settled"),
    ],
    "The slowest dry run": ["files retry --state failed --dry-run", "inbox remove --user user7 --dry-run"],
}
REPORTS = [f"report --by {grouping} --csv" for grouping in ("user", "dataset", "month")]
PAGES = [
    *("/", "/?span=month", "/stuck", "/dead-letters", "/archive", "/datasets", "/jobs", "/actions", "/actions?q=none"),
    *("/files", "/files?state=ready", "/files?q=none", "/files?q=none&state=ready", f"/files?q={ACCESSION}"),
    *("/files?q=USER7", "/users", "/users/user7", "/inbox", "/inbox?kind=rejected", "/inbox/removal?days=30"),
    *("/selection?action=retry&scope=found", "/selection?action=cancel&cause=central_silent"),
]


async def write(rig, *statements):
    async def without_a_time_limit(sql):
        await sql.execute("SET statement_timeout = 0")
        for statement in (*statements, "ANALYZE", "CHECKPOINT"):
            await sql.execute(statement, timeout=1800)

    await rig.database.run(without_a_time_limit)


async def with_a_million_files(bench):
    async with node() as rig:
        async with rig.without("inbox"):  # it would find the seeded uploads missing
            await write(rig, SEED, "VACUUM", CHECKED)
            await look(bench, rig, "with a million files", at_most=1)
            for _ in bench.runs:
                bench.record(Figure("The slowest `sda report`", "s", at_most=2), await slowest_command(rig, REPORTS))
            await write(rig, "TRUNCATE inbox_entries")
        for number in bench.runs:
            bench.record(Figure("`sda --help`", "s", at_most=0.4), await seconds(run("sda", "--help")))
            rate = 2000 / await seconds_for(rig, f"run{number}", 2000)
            bench.record(Figure("2,000 files of 1 KiB, after a million", "files/s"), rate)
        await map_a_large_dataset(bench, rig)

        await rig.supervisor.stop("ingest")
        await write(rig, BACKLOG)
        await look(bench, rig, "with 100,000 more that are stuck")


async def look(bench, rig, circumstance, at_most=None):
    async def page(path):
        async with http.get(path, raise_for_status=True) as response:
            assert response.url.path != "/login"
            await response.read()

    async with aiohttp.ClientSession(rig.node.env["SDA_API_URL"], cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
        (await http.post("/login", data={"token": (rig.node.path / "token").read_text()})).release()
        for _ in bench.runs:
            for name, lines in COMMANDS.items():
                bench.record(Figure(f"{name}, {circumstance}", "s", at_most=at_most), await slowest_command(rig, lines))
            slowest = longest({path: await seconds(page(path)) for path in PAGES})
            bench.record(Figure(f"The slowest dashboard page, {circumstance}", "s", at_most=at_most), slowest)


async def slowest_command(rig, lines):
    return longest({line: await seconds(command(rig, *line.split())) for line in lines})


def longest(times):
    print(", ".join(f"{name}: {taken:.2f} s" for name, taken in times.items()), file=sys.stderr)
    return max(times.values())


async def map_a_large_dataset(bench, rig):
    query = "SELECT accession_id FROM files WHERE state = 'ready' ORDER BY accession_id DESC LIMIT 100000"
    listed = [accession_id for (accession_id,) in await rig.database.fetch(query)]
    for number in bench.runs:
        dataset, started = f"EGAD{number:011}", time.perf_counter()
        await rig.central.send({"type": "mapping", "dataset_id": dataset, "accession_ids": listed})
        await eventually(partial(rig.database.fetchval, "SELECT mapped_at FROM datasets WHERE id = $1", dataset), 300)
        bench.record(Figure("Map a dataset of 100,000 of them", "s"), time.perf_counter() - started)
        await rig.supervisor.stop("mapper")  # the uploads that it would go on to clear do not exist
        await rig.database.execute("DELETE FROM tasks WHERE kind = 'clear' AND status = 'open'")
        await rig.start("mapper")
