"""Two SFTP clients: OpenSSH's, as uploaders have it, and asyncssh's, for requests that it does not make."""

import asyncio
import os
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import asyncssh

from sda.local.installer import installed
from tests.harness.commands import Result


async def openssh():
    return await installed(("openssh",)) / "bin"


@dataclass
class OpenSsh:
    """Reads none of the running user's own SSH settings or keys."""

    port: int
    known_hosts: Path
    user: str
    folder: Path
    password: str = ""
    key: Path | None = None

    async def start(self, program, *arguments):
        (askpass := self.folder / "askpass").write_text('#!/bin/sh\nprintf "%s\\n" "$PASSWORD"\n')
        askpass.chmod(0o700)
        options = {
            "Port": self.port,
            "User": self.user,
            "UserKnownHostsFile": self.known_hosts,
            "IdentityFile": self.key or "none",
            "IdentityAgent": "none",
            "BatchMode": "yes" if self.key else "no",
            "NumberOfPasswordPrompts": 1,
        }
        tools, pipe = await openssh(), asyncio.subprocess.PIPE
        command = [tools / program, "-F", os.devnull, *(f"-o{name}={value}" for name, value in options.items())]
        environment = {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force", "PASSWORD": self.password}
        return await asyncio.create_subprocess_exec(
            *command, *arguments, cwd=self.folder, env=environment, stdin=pipe, stdout=pipe, stderr=pipe
        )

    async def run(self, program, *arguments, stdin=""):
        process = await self.start(program, *arguments)
        out, err = await asyncio.wait_for(process.communicate(stdin.encode()), 120)
        return Result(process.returncode, out.decode(), err.decode())

    async def sftp(self, *commands):
        return await self.run("sftp", "-b", "-", "127.0.0.1", stdin="\n".join(commands))


def connection(port, user, password, host_keys, host="127.0.0.1"):
    trusted = [key.convert_to_public() for key in host_keys], [], []
    alone = {"config": None, "client_keys": None, "agent_path": None, "gss_host": None}
    return asyncssh.connect(host, port, username=user, password=password, known_hosts=trusted, **alone)


@asynccontextmanager
async def connected(*login):
    async with connection(*login) as ssh, ssh.start_sftp_client() as client:
        yield client


async def put(client, path, content):
    async with client.open(path, "wb") as file:
        await file.write(content)
