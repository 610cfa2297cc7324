"""The largest and the most wasteful inputs that the limits allow. Each daemon's peak must stay under 300 MiB."""

import asyncio
import io
import json
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from uuid import uuid4

import aiohttp
import pytest

from tests.harness.waiting import SECONDS_FOR_HEAVY_WORK, eventually
from tests.interceptor.test_parking import parked

SUMS = {"sha256": "a" * 64, "md5": "b" * 32}
EMOJI = "\N{DNA DOUBLE HELIX}"


@asynccontextmanager
async def started_afresh(rig, *daemons):
    """Not forked, so that their memory is only their own. Parsing such input can outlast the tests' short lease."""
    async with rig.without(*daemons):
        commands = {name: [Path(sys.executable).with_name(f"sda-{name}")] for name in daemons}
        await asyncio.gather(*(rig.start(name, commands[name], SDA_LEASE_SECONDS="") for name in daemons))
        yield


def peak_mib(rig, daemon):
    status = Path(f"/proc/{(rig.node.path / 'pids' / daemon).read_text().strip()}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


MESSAGES = {
    "numbers": (lambda: {"accession_ids": list(range(400_000))}, "accession_ids.0: "),
    "lists": (lambda: {"accession_ids": [[]] * 5_000_000}, "limit of 1,000,000 values"),
    "keys": (lambda: {f"{n}": f"{n}" for n in range(499_000)}, "needs accession_ids"),
    "objects": (lambda: {"accession_ids": [{"a": {"b": {}}}] * 110_000}, "accession_ids.0: "),
    "one text": (lambda: {"accession_ids": ["ł" + "a" * 16_000_000]}, "accession_ids.0: "),
    "emoji": (lambda: {"accession_ids": [EMOJI + "a" * 16_000_000]}, "may then have 4 MiB"),
}


@pytest.mark.slow
async def test_wasteful_messages_are_parked_and_the_largest_mapping_is_taken(posix, dataset):
    mapping = {"type": "mapping", "dataset_id": dataset}
    async with started_afresh(posix, "interceptor", "mapper"):
        for name, (fields, reason) in MESSAGES.items():
            letter = await parked(posix, await posix.central.send(compact(mapping | fields())))
            assert reason in letter["reason"]
            await posix.sda("dead-letters", "discard", letter["id"])
            assert peak_mib(posix, "interceptor") < 300, name

        await posix.central.send(compact(mapping | {"accession_ids": [f"EGAF9{n:010}" for n in range(930_000)]}))
        postponed = "SELECT FROM tasks WHERE reason LIKE '930,000 of its%'"
        await eventually(lambda: posix.database.fetch(postponed), SECONDS_FOR_HEAVY_WORK)
        await posix.central.order("mapping", dataset, [])
        assert max(peak_mib(posix, daemon) for daemon in ("interceptor", "mapper")) < 300


SUBMISSIONS = {
    "unknown keys": (lambda: {f"{n}": 0 for n in range(500_000)}, 422),
    "unknown keys in a file": (lambda: {"files": [{f"{n}": f"{n}" * 4 for n in range(449_000)}]}, 422),
    "numbers": (lambda: {"files": ["a"], "inspectors": list(range(600_000))}, 422),
    "lists": (lambda: {"files": [[]] * 10**7}, 422),
    "one text": (lambda: {"filepath": EMOJI + "a" * 33_000_000}, 422),
    "the largest": (lambda: {"files": [{"filepath": f"../ł{n:0190}", **SUMS} for n in range(100_000)]}, 202),
}


SELECTIONS = [
    {f"{n}": 0 for n in range(95_000)},
    {"filter": {f"{n}": 0 for n in range(95_000)}},
    {"references": [0] * 500_000},
]


async def post(rig, path, fields):
    headers = {"Authorization": f"Bearer {(rig.node.path / 'token').read_text().strip()}"}
    url, body = rig.node.env["SDA_API_URL"] + path, io.BytesIO(compact(fields))
    async with (
        aiohttp.ClientSession(headers=headers | {"Content-Type": "application/json"}) as http,
        http.post(url, data=body) as answer,
    ):
        return answer.status


@pytest.mark.slow
async def test_large_requests_are_answered(posix, user):
    async with started_afresh(posix, "api", "inbox"):
        for fields in SELECTIONS:
            assert await post(posix, "/api/files/retry", fields) == 422
        assert await post(posix, "/api/files/retry", {"references": [str(uuid4())] * 10_000}) == 404
        for name, (fields, status) in SUBMISSIONS.items():
            assert await post(posix, "/api/jobs", {"user": user} | fields()) == status, name
            assert peak_mib(posix, "api") < 300, name
        job = await eventually(
            lambda: posix.database.fetchval("SELECT id FROM jobs WHERE username = $1 AND fanned_out", user),
            SECONDS_FOR_HEAVY_WORK,
        )
        assert peak_mib(posix, "inbox") < 300
        await posix.database.execute("DELETE FROM tasks WHERE kind = 'job_entry' AND owner = $1", str(job))
        await posix.database.execute("DELETE FROM jobs WHERE id = $1", job)
