"""The daemons behind a real PgBouncer."""

import shutil
from contextlib import asynccontextmanager

from yarl import URL

from sda_common.pipeline import DAEMONS
from tests.harness.commands import run
from tests.harness.waiting import eventually


@asynccontextmanager
async def pooled(rig, mode, size=20):
    """Gives each daemon's settings."""
    urls = {name: URL(rig.node.daemon(name).environment["SDA_DATABASE_URL"]) for name in DAEMONS}
    folder, port, server = rig.node.home.server_folder("pgbouncer"), rig.node.home.port("pgbouncer"), urls["ingest"]
    users = folder.put("users", "".join(f'"{url.user}" "{url.password}"\n' for url in urls.values()))
    settings = folder.put(
        "pgbouncer.ini",
        f"[databases]\n* = host={server.host} port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {users}\npool_mode = {mode}\ndefault_pool_size = {size}\n",
    )
    shutil.copy(shutil.which("pgbouncer"), folder.path)  # its user may not be able to reach ours
    await rig.supervisor.start("pgbouncer", folder.program(folder.inside, [folder.inside / "pgbouncer", settings], {}))
    try:
        await eventually(lambda: "process up" in rig.supervisor.log_of("pgbouncer").read_text())
        yield {name: {"SDA_DATABASE_URL": str(url.with_port(port))} for name, url in urls.items()}
    finally:
        await rig.supervisor.stop("pgbouncer")
        rig.supervisor.log_of("pgbouncer").unlink()


async def test_a_file_goes_all_the_way_with_session_pooling(posix, user, dataset):
    async with pooled(posix, "session") as settings, posix.without(*DAEMONS):
        for name in DAEMONS:
            await posix.start(name, **settings[name])
        await (upload := await posix.announced(user)).ready()
        await posix.central.order("mapping", dataset, [upload])
        await upload.until_event("inbox copy removed")
        assert "/sda_mapper@127.0.0.1" in posix.supervisor.log_of("pgbouncer").read_text()


async def test_with_transaction_pooling_a_daemon_says_what_it_needs(posix):
    """It can tell once it gets a session that another client has used, which with a pool of one is at once."""
    async with pooled(posix, "transaction", size=1) as settings:
        await posix.sda("status", **settings["api"])  # any earlier client
        result = await run("sda-api", env=posix.node.daemon("api-2", **settings["api"]).environment)
    assert (result.status, "pool_mode = session" in result.err) == (2, True)
