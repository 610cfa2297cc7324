"""A request whose user is known, and what it names."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from aiohttp import web

from inbox.s3.authentication import Signed, names_of, query_of
from inbox.s3.errors import S3Error
from sda_common.central.messages import is_path
from sda_common.s3.access import bucket_of
from sda_common.storage.layout import UNFINISHED, InboxLayout
from sda_common.storage.spellings import composed

_LONGEST_NAME = 255
_MOST_METADATA = 2048


@dataclass(frozen=True)
class Call:
    request: web.BaseRequest
    signed: Signed
    bucket: str
    """As the client has spelt it. Empty if the request is about all buckets."""
    key: str
    query: dict[str, str]
    layout: InboxLayout

    @classmethod
    def of(cls, request: web.BaseRequest, signed: Signed, layout: InboxLayout) -> "Call":
        path = request.raw_path.partition("?")[0].removeprefix("/")
        bucket, _, key = (unquote(part, errors="surrogateescape") for part in path.partition("/"))
        if path and bucket.removesuffix("/") not in names_of(signed.user):
            raise S3Error("AccessDenied", f"You can use only your own bucket, which is {bucket_of(signed.user)}.")
        return cls(request, signed, bucket, key, dict(query_of(request)), layout)

    @property
    def user(self) -> str:
        return self.signed.user

    @property
    def folder(self) -> str:
        """The user's in the inbox. It follows from the credentials alone, whatever bucket the request names."""
        return self.layout.folder_of(self.user)

    @property
    def path(self) -> str:
        return self.path_of(self.key)

    def path_of(self, key: str) -> str:
        """A key's path in the inbox."""
        if not is_path(key) or any(len(name.encode()) > _LONGEST_NAME for name in key.split("/")):
            raise S3Error("KeyTooLongError", "A path is UTF-8 of at most 1,024 bytes, and each name has at most 255.")
        if {"", ".", "..", UNFINISHED} & set(key.split("/")):
            raise S3Error("InvalidRequest", f"No name in a path may be empty, `.`, `..` or `{UNFINISHED}`.")
        if (path := composed(f"{self.folder}/{key}")) != self.layout.path_of(self.user, key):
            raise S3Error("InvalidRequest", "On this node, a path cannot start with your own name. Choose another.")
        return path

    @property
    def metadata(self) -> dict[str, str]:
        """Clients keep a file's own time and checksum here, to tell later whether it has changed."""
        headers = self.request.headers.items()
        found = {name.lower(): value for name, value in headers if name.lower().startswith("x-amz-meta-")}
        if sum(len(name) + len(value) for name, value in found.items()) > _MOST_METADATA:
            raise S3Error("MetadataTooLarge", "The metadata may have 2 KiB.")
        return {name: value for name, value in found.items() if value.isprintable() and name.isprintable()}

    def number(self, name: str, default: int) -> int:
        text = self.query.get(name) or str(default)
        if not re.fullmatch("[0-9]{1,9}", text):
            raise S3Error("InvalidRequest", f"{name} has to be a whole number.")
        return int(text)
