import asyncio
import os
import shlex
import shutil
import signal
import socket
import sys
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import psutil
import pytest

from sda.local.home import HOST, Home
from tests.harness.commands import run
from tests.harness.waiting import SECONDS_FOR_HEAVY_WORK, eventually

FEWER = [f"--without={daemon}" for daemon in ("collector", "mapper", "notify")]  # each takes a second to start


@asynccontextmanager
async def node_up(folder, *options, stop=signal.SIGTERM):
    command = [Path(sys.executable).with_name("sda"), "node", "up", "--dir", folder, *options]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        first_line = asyncio.ensure_future(asyncio.wait_for(process.stdout.readline(), SECONDS_FOR_HEAVY_WORK))
        addresses = set()
        while not first_line.done():
            addresses |= bound_addresses(process.pid)
            await asyncio.wait([first_line], timeout=0.2)
        assert first_line.result().startswith(b"ready")
        assert "127.0.0.1" in addresses <= {"127.0.0.1", "::1"}
        yield process, dict(line.split("=", 1) for line in shlex.split((folder / "env").read_text()))
        started = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.send_signal(stop)
        await process.communicate()
    await eventually(lambda: not any(map(is_alive, started)))


def bound_addresses(parent):
    """Of every socket that a stranger could reach, by TCP or UDP."""
    found = set()
    for child in psutil.Process(parent).children():
        with suppress(psutil.Error):
            found |= {each.laddr.ip for each in child.net_connections() if not each.raddr and each.laddr}
    return found


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def process_of(folder, name):
    return psutil.Process(int((folder / "pids" / name).read_text()))


async def states(env):
    return [file["state"] for file in (await run("sda", "files", "list", "--json", env=env)).json]


async def in_states(env, *expected):
    async def there():
        return await states(env) == list(expected)

    await eventually(there)


@pytest.mark.slow
async def test_a_node_restarts_what_dies_keeps_its_data_and_leaves_nothing_running(tmp_path):
    folder = tmp_path / "a node's folder"
    async with node_up(folder, "--without", "finalize", *FEWER, stop=signal.SIGINT) as (launcher, env):
        await run("sda", "inbox", "put", __file__, "--user", "alice", env=env)

        assert env["SDA_API_URL"] in (await launcher.stdout.readuntil(b"/token")).decode()
        assert not (folder / "pids/finalize").exists()
        assert [process_of(folder, name).name() for name in ("postgres", "rabbitmq")] == ["postgres", "beam.smp"]
        assert 0 not in [process_of(folder, name).uids().effective for name in ("postgres", "rabbitmq")]
        assert bound_addresses(launcher.pid) <= {"127.0.0.1", "::1"}
        assert not any((folder / name).stat().st_mode & 0o077 for name in ("env", "token", "node.json", "archive.key"))
        assert "already running" in (await run("sda", "node", "up", "--dir", folder)).err

        for name in ("verify", "postgres"):
            process_of(folder, name).kill()
        await eventually(lambda: (folder / "logs/postgres.log").read_text().count("ready to accept connections") == 2)
        await in_states(env, "verified")
    assert (launcher.returncode, os.listdir(folder / "pids")) == (0, [])

    assert "has its inbox on posix" in (await run("sda", "node", "up", "--dir", folder, "--storage", "s3")).err
    async with node_up(folder, *FEWER, "--without=api", stop=signal.SIGKILL):
        await in_states(env, "ready")


def test_a_node_keeps_its_port_unless_another_node_has_chosen_it_or_a_program_has_bound_it(tmp_path):
    def port_of(name):
        with closing(Home(tmp_path / name)) as home:
            return home.port("postgres")

    with closing(Home(tmp_path / "first")) as first:
        port = first.port("postgres")
        shutil.copytree(first.path, tmp_path / "second")
        assert port_of("second") != port
    assert port_of("first") == port
    with socket.create_server((HOST, port)):
        assert port_of("first") != port


@pytest.mark.slow
async def test_the_demo_takes_plain_files_to_ready_and_proves_the_export(tmp_path):
    sources = [tmp_path / "a.vcf", tmp_path / "other/a.vcf", tmp_path / "empty"]
    for source, content in zip(sources, (b"one", os.urandom(100_000), b""), strict=True):
        source.parent.mkdir(exist_ok=True)
        source.write_bytes(content)
    (scratch := tmp_path / "tmp").mkdir()

    result = await run("sda", "demo", *sources, "--json", env={"TMPDIR": str(scratch)}, seconds=SECONDS_FOR_HEAVY_WORK)

    assert sorted((file["state"], file["decrypted_size"]) for file in result.json) == [
        ("ready", n) for n in (0, 3, 100_000)
    ]
    assert result.err.count("decrypts to the original") == 3
    assert list(scratch.iterdir()) == []
