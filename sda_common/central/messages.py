"""Every message that the node sends or accepts. docs/reference/messages.md describes them."""

import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_serializer,
    model_validator,
)

from sda_common.errors import is_storable

MAX_FILE_SIZE = 5 * 2**40
MAX_PATH_BYTES = 1024
MAX_USER_BYTES = 255
MAX_ID_LENGTH = 255

# NeIC's S3 inbox announces an object's ETag as its MD5, which for an upload in parts it is not.
_MULTIPART_ETAG = re.compile(r"[0-9a-f]{32}-[0-9]+")


def _text_of_at_most(limit: int) -> AfterValidator:
    def check(text: str) -> str:
        if not is_storable(text):
            raise ValueError("holds NUL or is not valid Unicode")
        if not 0 < len(text.encode()) <= limit:
            raise ValueError(f"is empty or longer than the limit of {limit:,} bytes")
        return text

    return AfterValidator(check)


def is_user(text: str) -> bool:
    return is_storable(text) and 0 < len(text.encode()) <= MAX_USER_BYTES


def is_path(text: str) -> bool:
    return is_storable(text) and 0 < len(text.encode()) <= MAX_PATH_BYTES


User = Annotated[str, _text_of_at_most(MAX_USER_BYTES)]
FilePath = Annotated[str, _text_of_at_most(MAX_PATH_BYTES)]
AccessionId = Annotated[str, Field(min_length=2, max_length=MAX_ID_LENGTH)]
"""Of a file or a dataset. Central EGA's are held to their pattern as they arrive, and a site's own may be any."""
_EgaFileId = Annotated[str, Field(pattern="^EGAF[0-9]{11,60}$")]


class Checksums(BaseModel):
    """On the wire, a list of {"type", "value"} objects with SHA-256 first."""

    model_config = ConfigDict(frozen=True)

    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    md5: Annotated[str, Field(pattern="^[0-9a-f]{32}$")] | None = None

    @model_serializer
    def _as_list(self) -> list[dict[str, str]]:
        return [{"type": kind, "value": value} for kind, value in self if value]

    def __bool__(self) -> bool:
        return bool(self.sha256 or self.md5)

    def contradicts(self, other: "Checksums") -> bool:
        return any(ours and theirs and ours != theirs for (_, ours), (_, theirs) in zip(self, other, strict=True))

    def confirms(self, other: "Checksums") -> bool:
        return not self.contradicts(other) and any(ours and (kind, ours) in other for kind, ours in self)


def _from_list(listed: object) -> Checksums | dict[str, str]:
    if isinstance(listed, Checksums):
        return listed
    if not isinstance(listed, list | None):
        raise ValueError("must be a list")
    values: dict[str, str] = {}
    for item in listed or ():
        match item:
            case {"type": str(kind), "value": str(value)} if kind.lower() in Checksums.model_fields:
                value = value.strip('"').lower()  # an ETag comes in quotes
                if value and not _MULTIPART_ETAG.fullmatch(value) and values.setdefault(kind.lower(), value) != value:
                    raise ValueError("holds two different checksums of one type")
            case _:
                raise ValueError("each checksum needs a type, sha256 or md5, and a value")
    return values


ChecksumList = Annotated[Checksums, BeforeValidator(_from_list)]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)  # each program uses few of them

    routing_key: ClassVar[str]
    """Only a message to Central EGA has one."""

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()


class AboutUpload(Message):
    user: User
    filepath: FilePath


# From Central EGA.


class Ingest(AboutUpload):
    type: Literal["ingest"] = "ingest"
    encrypted_checksums: ChecksumList = Checksums()


class Cancel(AboutUpload):
    type: Literal["cancel"] = "cancel"
    encrypted_checksums: ChecksumList = Checksums()


def _not_empty(checksums: Checksums) -> Checksums:
    if not checksums:
        raise ValueError("needs a SHA-256 or an MD5")
    return checksums


class Accession(AboutUpload):
    type: Literal["accession"] = "accession"
    accession_id: AccessionId
    decrypted_checksums: Annotated[ChecksumList, AfterValidator(_not_empty)]


class DatasetOrder(Message):
    type: Literal["mapping", "release", "deprecate"]
    dataset_id: AccessionId
    accession_ids: Annotated[list[AccessionId], Field(fail_fast=True)] | None = None

    @model_validator(mode="after")
    def _mapping_has_a_list(self) -> Self:
        if self.type == "mapping" and self.accession_ids is None:
            raise ValueError("a mapping needs accession_ids")
        return self


class CentralAccession(Accession):
    accession_id: _EgaFileId


class CentralDatasetOrder(DatasetOrder):
    dataset_id: Annotated[str, Field(pattern="^EGAD[0-9]{11,60}$")]
    accession_ids: Annotated[list[_EgaFileId], Field(fail_fast=True)] | None = None


# To Central EGA.


class InboxChange(AboutUpload):
    routing_key = "files.inbox"


class Uploaded(InboxChange):
    operation: Literal["upload"] = "upload"
    filesize: int
    file_last_modified: int
    encrypted_checksums: ChecksumList


class Renamed(InboxChange):
    operation: Literal["rename"] = "rename"
    oldpath: FilePath


class Removed(InboxChange):
    operation: Literal["remove"] = "remove"


class Verified(AboutUpload):
    routing_key = "files.verified"
    encrypted_checksums: ChecksumList
    decrypted_checksums: ChecksumList


class Completed(AboutUpload):
    routing_key = "files.completed"
    accession_id: str
    decrypted_checksums: ChecksumList


class Error(Message):
    """Its user and filepath are unchecked, since they may be what is wrong."""

    routing_key = "files.error"
    user: str
    filepath: str
    reason: str
    encrypted_checksums: Checksums | None = None
