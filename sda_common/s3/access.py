"""What a client needs to use the S3 inbox, and how each client wants that written."""

import re
import shlex
from datetime import datetime

from pydantic import BaseModel

REGION = "us-east-1"


def bucket_of(user: str) -> str:
    """`@` becomes `_`, as does any other character that clients refuse in a bucket's name."""
    return re.sub(r"[^A-Za-z0-9._-]", "_", user)


class S3Access(BaseModel):
    url: str
    bucket: str
    """It is also the access key, since sda-cli takes one for the other."""
    secret_key: str
    session_token: str
    expires_at: datetime

    def for_s3cmd(self) -> str:
        """sda-cli reads the same file."""
        return self._lines(
            "[default]",
            f"access_key = {self.bucket}",
            f"secret_key = {self.secret_key}",
            f"access_token = {self.session_token}",
            f"host_base = {self.url}",
            f"host_bucket = {self.url}",
            f"use_https = {self.url.startswith('https:')}",
            "encoding = UTF-8",
            "multipart_chunk_size_mb = 50",
        )

    def for_rclone(self) -> str:
        return self._lines(
            "[inbox]",
            "type = s3",
            "provider = Other",
            f"endpoint = {self.url}",
            f"access_key_id = {self.bucket}",
            f"secret_access_key = {self.secret_key}",
            f"session_token = {self.session_token}",
        )

    def for_aws(self) -> str:
        """As a shell's variables, which boto3 and the AWS command read."""
        variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ACCESS_KEY_ID": self.bucket,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_SESSION_TOKEN": self.session_token,
        }
        return self._lines(*(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))

    def _lines(self, *lines: str) -> str:
        about = f"# Your bucket is {self.bucket}. This works until {self.expires_at:%Y-%m-%d %H:%M} UTC."
        return "".join(f"{line}\n" for line in (about, *lines))
