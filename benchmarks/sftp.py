"""An upload with OpenSSH's client, to the inbox and to OpenSSH's own server."""

import getpass
import os
import time
from dataclasses import replace

import asyncssh

from benchmarks.bench import node
from benchmarks.figures import Figure
from sda.local.directory import add_user
from sda.local.home import HOST, write_private
from tests.harness.sftp import OpenSsh, openssh
from tests.harness.waiting import eventually

SIZE = 2**30
UPLOAD = Figure("Upload 1 GiB by SFTP", yardstick="The same client to OpenSSH's server", at_least=0.5)


async def start_sshd(rig, client_key):
    """Without root, so that it can let in only the user that it runs as. It has the node's host key."""
    folder, prefix, port = rig.node.home.server_folder("sshd"), (await openssh()).parent, rig.node.home.port("sshd")
    os.chmod(rig.node.path, 0o711)  # sshd closes the descriptor that other servers reach their folders by
    options = {
        "ListenAddress": f"{HOST}:{port}",
        "HostKey": folder.path / folder.put("host_key", (rig.node.path / "sftp_host_key").read_text()).name,
        "AuthorizedKeysFile": folder.path / folder.put("authorized", client_key).name,
        "Subsystem": f"sftp internal-sftp -d {folder.path}",
        "PidFile": "none",
        "StrictModes": "no",
        "PasswordAuthentication": "no",
        "DisableForwarding": "yes",
    }
    folder.put("config", "".join(f"{name} {value}\n" for name, value in options.items()))
    command = [prefix / "bin/sshd", "-D", "-e", "-f", folder.path / "config"]
    await rig.supervisor.start("sshd", folder.program(prefix, command, {}))
    await eventually(lambda: "listening" in rig.supervisor.log_of("sshd").read_text())
    return port, folder.path


async def upload(bench):
    async with node() as rig:
        home, key = rig.node.path, asyncssh.generate_private_key("ssh-ed25519")
        write_private(home / "client_key", key.export_private_key().decode())
        add_user(home / "users", "bench", os.urandom(16).hex(), [public := key.export_public_key().decode()])
        port, served = await start_sshd(rig, public)
        known = (home / "known_hosts").read_text()
        write_private(home / "known_hosts", f"{known}[{HOST}]:{port} {known.partition(' ')[2]}")
        ours = OpenSsh(int(rig.node.env["SDA_SFTP_PORT"]), home / "known_hosts", "bench", home, key=home / "client_key")
        theirs = replace(ours, port=port, user="nobody" if os.geteuid() == 0 else getpass.getuser())
        (home / "large").write_bytes(b"crypt4gh" + os.urandom(2**24) * (SIZE // 2**24))

        async def rate(client, lands_in):
            os.sync()
            started = time.perf_counter()
            result = await client.sftp("put large")
            seconds = time.perf_counter() - started
            assert result.status == 0, result.err
            (lands_in / "large").unlink()
            return SIZE / seconds

        for _ in bench.runs:
            rates = {"The inbox": await rate(ours, home / "inbox/bench"), "OpenSSH": await rate(theirs, served)}
            bench.record(UPLOAD, rates["The inbox"] / rates["OpenSSH"])
            bench.record_rates("SFTP", rates)
