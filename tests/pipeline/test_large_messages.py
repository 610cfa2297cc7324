"""The largest and the most wasteful inputs that the limits allow. Each daemon's peak must stay under 300 MiB."""

import io
import json
import re
from pathlib import Path

import aiohttp
import pytest

from tests.harness.waiting import eventually
from tests.interceptor.test_parking import parked

SUMS = {"sha256": "a" * 64, "md5": "b" * 32}
EMOJI = "\N{DNA DOUBLE HELIX}"


@pytest.fixture
async def fresh_broker_side(posix):
    """So that the peaks are those of this test."""
    async with posix.changed("interceptor", "mapper"):
        yield


@pytest.fixture
async def fresh_api_side(posix):
    async with posix.changed("api", "inbox"):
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


@pytest.mark.parametrize("name", MESSAGES)
async def test_a_wasteful_message_is_parked(posix, fresh_broker_side, dataset, name):
    fields, reason = MESSAGES[name]
    sent = await posix.central.send(compact({"type": "mapping", "dataset_id": dataset} | fields()))
    letter = await parked(posix, sent)
    assert reason in letter["reason"]
    await posix.sda("dead-letters", "discard", letter["id"])
    assert peak_mib(posix, "interceptor") < 300


async def test_the_largest_mapping_is_taken(posix, fresh_broker_side, dataset):
    message = {"type": "mapping", "dataset_id": dataset, "accession_ids": [f"EGAF9{n:010}" for n in range(930_000)]}
    await posix.central.send(compact(message))
    await eventually(lambda: posix.database.fetch("SELECT FROM outbox WHERE reason LIKE '930,000 of its%'"))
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


@pytest.mark.parametrize("name", SUBMISSIONS)
async def test_a_large_submission_is_answered(posix, fresh_api_side, user, name):
    fields, status = SUBMISSIONS[name]
    headers = {"Authorization": f"Bearer {(posix.node.path / 'token').read_text().strip()}"}
    url, body = f"{posix.node.env['SDA_API_URL']}/api/jobs", io.BytesIO(compact({"user": user} | fields()))
    async with aiohttp.ClientSession(headers=headers) as http, http.post(url, data=body) as answer:
        assert answer.status == status, await answer.text()
    if status == 202:
        await eventually(lambda: posix.database.fetchval("SELECT fanned_out FROM jobs WHERE username = $1", user))
        await posix.database.execute("DELETE FROM jobs WHERE username = $1", user)
    assert peak_mib(posix, "api") < 300
    assert peak_mib(posix, "inbox") < 300
