"""What the tests of uploaders' SFTP clients share: a folder to upload, and a way to run a client's command."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

import asyncssh

from sda.local.directory import add_user
from tests.harness import sftp
from tests.harness.uploads import checksums

PASSWORD = "a password"
NAMES = ("done.c4gh", "partial.c4gh", "lane 2/Åsa.c4gh")


@dataclass
class Uploader:
    rig: object
    user: str
    folder: Path
    uploads: list

    @classmethod
    def of(cls, rig, user, folder):
        """Has the folder `run` to upload."""
        add_user(rig.node.path / "users", user, PASSWORD)
        uploads = [
            rig.new_upload(user, f"run/{name}", size)
            for name, size in zip(NAMES, (900, 6 * 2**20, 99_000), strict=True)
        ]
        for upload in uploads:
            (folder / upload.filepath).parent.mkdir(parents=True, exist_ok=True)
            (folder / upload.filepath).write_bytes(upload.content)
        return cls(rig, user, folder, uploads)

    @property
    def port(self):
        return int(self.rig.node.env["SDA_SFTP_PORT"])

    @property
    def host_key(self):
        return asyncssh.read_private_key(self.rig.node.path / "sftp_host_key")

    async def run(self, script):
        """The client reads none of the running user's own settings."""
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "LOGIN": self.user,
            "PASSWORD": PASSWORD,
            "PORT": str(self.port),
            "KNOWN_HOSTS": str(self.rig.node.path / "known_hosts"),
            "FINGERPRINT": self.host_key.get_fingerprint(),
        }
        with (log := self.folder / "client.log").open("w") as output:
            process = await asyncio.create_subprocess_exec(
                *("bash", "-ec", script),
                cwd=self.folder,
                env=environment,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            return await asyncio.wait_for(process.wait(), 120), log.read_text()

    async def break_off(self):
        """Leave one file done, one partial and one not begun."""
        done, partial, _ = self.uploads
        async with sftp.connection(self.port, self.user, PASSWORD, [self.host_key]) as ssh:
            client = await ssh.start_sftp_client()
            await client.mkdir("run")
            await sftp.put(client, done.filepath, done.content)
            await (await client.open(partial.filepath, "wb")).write(partial.content[: 2**20])
            client.exit()
            await client.wait_closed()

    async def expect_everything(self):
        for upload in self.uploads:
            await upload.expect("inbox", encrypted_checksums=checksums(upload.content, ["sha256"]))
        home = self.rig.node.path / "inbox" / self.user
        found = {str(path.relative_to(home)): path.read_bytes() for path in home.rglob("*") if path.is_file()}
        assert found == {upload.filepath: upload.content for upload in self.uploads}
