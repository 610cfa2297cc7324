"""An uploader who has a Central EGA password and a computer of their own, with none of the node's settings."""

import asyncio
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import boto3
from botocore.config import Config

from sda.local.directory import add_user
from sda_common.actions import s3_credentials, tokens
from tests.harness.commands import sda

PASSWORD = "a pässword"


@dataclass
class Account:
    rig: object
    user: str
    home: Path

    def __post_init__(self):
        add_user(self.rig.node.path / "users", self.user, PASSWORD)
        self.home.mkdir(exist_ok=True)

    @property
    def url(self):
        return self.rig.node.env["SDA_API_URL"]

    @property
    def authority(self):
        """The file that clients need to trust the S3 inbox, if that has TLS."""
        return self.rig.node.env.get("SDA_DATABASE_TLS_CA")

    @property
    def environment(self):
        folders = {"XDG_CONFIG_HOME": self.home / ".config", "XDG_STATE_HOME": self.home / ".state", "HOME": self.home}
        trust = dict.fromkeys(["SSL_CERT_FILE", "AWS_CA_BUNDLE"], self.authority or "")
        own = {name: str(value) for name, value in (folders | trust).items() if value}
        return own | {"AWS_EC2_METADATA_DISABLED": "true", "LANG": "C.UTF-8"}

    async def sda(self, *arguments, stdin=b"", **settings):
        return await sda(*arguments, env=self.environment | settings, stdin=stdin)

    async def log_in(self, password=PASSWORD):
        return await self.sda(
            "login", self.url, "--user", self.user, "--password-stdin", stdin=f"{password}\n".encode()
        )

    async def start(self, script):
        """A shell in the user's home, which has the project's programs."""
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        return await asyncio.create_subprocess_exec(
            *("bash", "-ec", script),
            cwd=self.home,
            env=self.environment | {"PATH": path},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )

    async def shell(self, script):
        output, _ = await (process := await self.start(script)).communicate()
        return process.returncode, output.decode()

    def save(self, name, content):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    async def s3_access(self):
        made = await tokens.create_own(self.rig.database, self.user, os.urandom(4).hex(), 1)
        return await s3_credentials.create(self.rig.database, tokens.digest(made.token))

    async def boto(self, access=None, **changes):
        access = access or await self.s3_access()
        login = {
            "endpoint_url": access.url,
            "aws_access_key_id": access.bucket,
            "aws_secret_access_key": access.secret_key,
            "aws_session_token": access.session_token,
        }
        once = Config(retries={"total_max_attempts": 1})
        client = boto3.client("s3", region_name="us-east-1", verify=self.authority, config=once, **login | changes)
        return Boto(client, access.bucket)


@dataclass
class Boto:
    """A boto3 client whose calls are awaited, and go to the user's own bucket unless they name another."""

    client: object
    bucket: str

    def __getattr__(self, name):
        return lambda **options: asyncio.to_thread(getattr(self.client, name), **{"Bucket": self.bucket} | options)

    async def keys(self, **options):
        return [each["Key"] for each in (await self.list_objects_v2(**options)).get("Contents", [])]

    async def begin(self, key):
        """Returns what the later requests about the upload need."""
        return {"Key": key, "UploadId": (await self.create_multipart_upload(Key=key))["UploadId"]}

    async def part(self, upload, number, content):
        return {
            "PartNumber": number,
            "ETag": (await self.upload_part(**upload, PartNumber=number, Body=content))["ETag"],
        }

    async def complete(self, upload, parts):
        return await self.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
