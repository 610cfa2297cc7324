"""Two nodes serve most tests: one on POSIX storage, and one on S3 with TLS and client certificates everywhere.

Each test has a user of its own, and leaves its node as it found it.
"""

import gc
import json
import os
import re
import shutil
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, settings

from sda_common.pipeline import DAEMONS
from tests.harness.rig import rigged
from tests.harness.workbench import Workbench, with_a_template

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

IMPATIENT = {
    "SDA_LOG_LEVEL": "debug",
    "SDA_LEASE_SECONDS": "3",
    "SDA_DRAIN_SECONDS": "1",
    "SDA_MAX_ATTEMPTS": "3",
    "SDA_RETRY_SECONDS": "0.1",
    "SDA_WATCH_INTERVAL_SECONDS": "0.25",
    "SDA_WATCH_SETTLE_SECONDS": "0.1",
    "SDA_SOURCES_SETTLE_SECONDS": "0",
    "SDA_JANITOR_INTERVAL_SECONDS": "1",
    "SDA_JANITOR_CATALOG_PAUSE_SECONDS": "0",
}


# Tests of these folders get a second POSIX node, in another process.
ON_THE_SECOND_NODE = {
    "api",
    "collector",
    "faults",
    "helpdesk",
    "janitor",
    "preservation",
    "sda",
    "security",
}

# Each shared node has a process to itself. The other tests fill the fourth, and then whichever is free.
TURNS = {"s3": -3, "posix 1": -2, "posix 2": -1}


def _group_of(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    used = {*item.fixturenames, parameters.get("either"), parameters.get("storage")}
    if used & {"s3", "bucket"}:
        return "s3"
    if "standalone" in used:
        return "standalone"
    if "posix" in used:
        return f"posix {1 + (item.path.parent.name in ON_THE_SECOND_NODE)}"
    return "workbench" if "postgres" in used else item.path.stem


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of a node run in one process and in one order, so each node starts once and each run is the same."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group_of(item)))
    items.sort(key=lambda item: TURNS.get(_group_of(item), 0))
    gc.freeze()  # or the collector goes through every imported module again and again
    gc.set_threshold(20_000)


def lines_that_name_a_user(folder):
    """Whatever the tests have done to a node, its daemons must not have logged a user, or a path, which has one."""
    logs = [log for name in DAEMONS for log in (folder / "logs").glob(f"{name}*.log")]
    lines = [json.loads(line) for log in logs for line in log.read_text().splitlines() if line.startswith("{")]
    assert lines
    left_out = {"private": None, "correlation_id": None}  # some tests make their correlation IDs from their users
    return [line for line in lines if re.search("(@|%40)example", json.dumps(line | left_out))]


async def _node(request, folder, settings=IMPATIENT, **options):
    async with rigged(folder, settings=settings, **options) as rig:
        yield rig
    assert lines_that_name_a_user(folder) == []
    if not request.session.testsfailed:
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
async def posix(request, tmp_path_factory):
    async for rig in _node(request, tmp_path_factory.mktemp("posix"), storage={"backup": "posix"}):
        yield rig


@pytest.fixture(scope="session")
async def s3(request, tmp_path_factory):
    async for rig in _node(
        request,
        tmp_path_factory.mktemp("s3"),
        storage=dict.fromkeys(["inbox", "archive", "backup", "catalog"], "s3"),
        settings=IMPATIENT | {"SDA_WATCH_INTERVAL_SECONDS": "0.5"},  # listing a bucket is costly
        tls=True,
    ):
        yield rig


@pytest.fixture(scope="module")
async def standalone(request, tmp_path_factory):
    async for rig in _node(request, tmp_path_factory.mktemp("standalone"), central="standalone"):
        yield rig


@pytest.fixture(scope="session")
async def postgres(tmp_path_factory):
    async with with_a_template(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture
async def workbench(postgres, tmp_path):
    async with Workbench.of(postgres, tmp_path) as bench:
        yield bench


@pytest.fixture
def database(workbench):
    return workbench.database


@pytest.fixture(params=["posix", "s3"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def dataset():
    return f"EGAD{uuid4().int % 10**11:011}"


@pytest.fixture
def user():
    return f"{uuid4().hex[:10]}@example.org"
