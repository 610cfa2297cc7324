"""An upload with OpenSSH's client, to the inbox and to OpenSSH's own server."""

import getpass
import os
import pwd
import time
from dataclasses import replace

import asyncssh

from benchmarks.bench import node
from benchmarks.figures import Figure
from sda.local.directory import add_user
from sda.local.home import HOST
from sda.local.supervisor import Program
from sda.output_file import write_private
from tests.harness.sftp import OpenSsh, openssh
from tests.harness.waiting import eventually

SIZE = 2**30
OTHER_USER = pwd.getpwnam("daemon") if os.geteuid() == 0 else None  # sshd counts `nobody` as locked
UPLOAD = Figure("Upload 1 GiB by SFTP", yardstick="The same client to OpenSSH's server", at_least=0.5)
SMALL = Figure("Upload 2,000 files of 1 KiB by SFTP", yardstick="The same client to OpenSSH's server")


async def start_sshd(rig, client_key):
    """With the node's host key, and without root, so that it can let in only the user that it runs as."""
    folder, port = rig.node.path / "sshd", rig.node.home.port("sshd")
    options = {
        "ListenAddress": f"{HOST}:{port}",
        "HostKey": folder / "host_key",
        "AuthorizedKeysFile": folder / "authorized",
        "ForceCommand": f"internal-sftp -d {folder}",
        "Subsystem": "sftp internal-sftp",
        "PidFile": "none",
        "StrictModes": "no",
        "AuthenticationMethods": "publickey",
        "DisableForwarding": "yes",
    }
    write_private(folder / "host_key", (rig.node.path / "sftp_host_key").read_text())
    write_private(folder / "authorized", client_key)
    write_private(folder / "config", "".join(f"{name} {value}\n" for name, value in options.items()))
    if OTHER_USER:
        rig.node.path.chmod(0o711)
        for path in (folder, *folder.iterdir()):
            os.chown(path, OTHER_USER.pw_uid, -1)
    command = [await openssh() / "sshd", "-D", "-e", "-f", folder / "config"]
    await rig.supervisor.start("sshd", Program(command, {}, user=OTHER_USER))
    await eventually(lambda: "listening" in rig.supervisor.log_of("sshd").read_text())
    return port, folder


async def upload(bench):
    async with node() as rig:
        home, key = rig.node.path, asyncssh.generate_private_key("ssh-ed25519")
        write_private(home / "client_key", key.export_private_key().decode())
        add_user(home / "users", "bench", os.urandom(16).hex(), [public := key.export_public_key().decode()])
        port, served = await start_sshd(rig, public)
        known = (home / "known_hosts").read_text()
        write_private(home / "known_hosts", f"{known}[{HOST}]:{port} {known.partition(' ')[2]}")
        ours = OpenSsh(int(rig.node.env["SDA_SFTP_PORT"]), home / "known_hosts", "bench", home, key=home / "client_key")
        theirs = replace(ours, port=port, user=OTHER_USER.pw_name if OTHER_USER else getpass.getuser())
        (home / "large").write_bytes(b"crypt4gh" + os.urandom(2**24) * (SIZE // 2**24))

        (home / "small").mkdir()
        for number in range(2000):
            (home / "small" / f"{number}.c4gh").write_bytes(b"crypt4gh" + os.urandom(1024))

        async def seconds_for(client, line):
            os.sync()
            started = time.perf_counter()
            result = await client.sftp(line)
            assert result.status == 0, result.err + rig.supervisor.log_of("sshd").read_text()
            return time.perf_counter() - started

        for run in bench.runs:
            inbox, plain = await seconds_for(ours, "put large"), await seconds_for(theirs, "put large")
            for folder in (home / "inbox/bench", served):
                (folder / "large").unlink()
            bench.record(UPLOAD, plain / inbox)
            bench.record_rates("SFTP", {"The inbox": SIZE / inbox, "OpenSSH": SIZE / plain})

            inbox, plain = [await seconds_for(client, f"put -r small run{run}") for client in (ours, theirs)]
            bench.record(SMALL, plain / inbox)
            bench.record(Figure("The inbox, in those runs with small files", "files/s"), 2000 / inbox)
