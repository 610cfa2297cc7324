"""The sources file: partners whose files the collector fetches. docs/reference/sources.md describes it."""

import base64
import os
import re
from contextlib import suppress
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_settings import SettingsConfigDict
from yarl import URL

from sda_common.central.messages import User, is_path
from sda_common.documents import read_document
from sda_common.errors import SdaError, complaint
from sda_common.settings import Settings, is_private, read_secret

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def duration_in(text: object) -> timedelta:
    if not (found := re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([smhd])", str(text).lower())):
        raise ValueError("must be a number and a unit, such as 30s, 5m, 2h or 1d")
    return timedelta(seconds=float(found[1]) * _SECONDS_IN[found[2]])


def valid_filter(pattern: str) -> str:
    names = pattern.split("/")
    if not is_path(pattern) or {"", ".."} & set(names):
        raise ValueError("must be a pattern for paths below the source, such as **/*.c4gh")
    if any(re.search(r"\[[^]]*$", name) for name in names):
        raise ValueError("has a [ that is not closed")
    return pattern.removeprefix("./")


def matches(pattern: str, path: str, *, or_below: bool = False) -> bool:
    """`*`, `?` and `[...]` stay within one name, and `**` stands for any number of folders.

    With `or_below`, the path is a folder, and it is enough that something in it could match.
    """
    names, reached = path.split("/"), {0}
    for part in pattern.split("/"):
        if or_below and len(names) in reached:
            return True
        if part == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], part)}
    return len(names) in reached and (not or_below or part == "**")


def _address(text: str) -> str:
    url = URL(text)
    if url.password:
        raise ValueError("must not hold a password: refer to one with password")
    if url.scheme == "http" and not is_private(text):
        raise ValueError("must be https://, except on loopback")
    return text


Duration = Annotated[timedelta, BeforeValidator(duration_in)]
Address = Annotated[str, AfterValidator(_address)]
Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Secret(_Strict):
    env: str | None = None
    file: Path | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_a_reference(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and len(given) == 1 and all(given.values())):
            raise ValueError("must be {env: NAME} or {file: PATH}, never the value itself")
        return given

    def read(self) -> str:
        with suppress(OSError, UnicodeError):
            if value := read_secret(self.file) if self.file else os.environ.get(self.env or ""):
                return value
        raise SdaError(f"The credential in {self.file or self.env} is missing, empty or unreadable.")


class Manifest(_Strict):
    """With `files` it is JSON, and the others are JSONPaths within each file. Without, they name a table's columns."""

    at: str = ""
    files: str | None = None
    path: str
    url: str | None = None
    checksum: str | None = None
    size: str | None = None
    next: str | None = None
    signed_by: str | None = None
    signature_suffix: str = ".sig"

    @model_validator(mode="after")
    def _goes_together(self) -> Self:
        import jsonpath

        if self.next and not self.files:
            raise ValueError("next is for JSON, which needs files")
        for name in ("files", "path", "url", "checksum", "size", "next") if self.files else ():
            try:
                jsonpath.compile(getattr(self, name) or "$")
            except (jsonpath.JSONPathError, re.error):
                raise ValueError(f"{name} is not a JSONPath") from None
        if self.signer and not self.checksum:
            raise ValueError("a signature vouches for no file without checksum")
        return self

    @property
    def signer(self) -> Ed25519PublicKey | None:
        if self.signed_by is None:
            return None
        text, key = self.signed_by.strip().encode(), None
        with suppress(ValueError, UnsupportedAlgorithm):
            if text.startswith((b"-----", b"ssh-")):
                key = (serialization.load_ssh_public_key if text[:1] == b"s" else serialization.load_pem_public_key)(
                    text
                )
            else:
                key = Ed25519PublicKey.from_public_bytes(base64.b64decode(text))
        if not isinstance(key, Ed25519PublicKey):
            raise ValueError("signed_by must be an Ed25519 public key: PEM, OpenSSH, or its 32 bytes in Base64")
        return key


_TAKES = {
    "file": set(),
    "sftp": {"login", "password", "private_key", "host_key", "known_hosts"},
    "s3": {"endpoint", "region", "access_key", "secret_key", "ca_file", "queue"},
    **{scheme: {"login", "password", "token", "ca_file", "other_hosts"} for scheme in ("https", "http")},
}


class Source(_Strict):
    user: User
    url: Address
    every: Annotated[Duration, Field(ge=timedelta(seconds=1))] | None = None
    enabled: bool = True
    filter: Annotated[str, AfterValidator(valid_filter)] = "**"
    folder: str = ""
    settle: Duration | None = None
    manifest: Manifest | None = None

    login: str | None = None
    password: Secret | None = None
    private_key: Secret | None = None
    host_key: Texts = []
    known_hosts: Path | None = None
    token: Secret | None = None
    ca_file: Path | None = None
    other_hosts: Texts = []
    endpoint: Address | None = None
    region: str = "us-east-1"
    access_key: Secret | None = None
    secret_key: Secret | None = None
    queue: Address | None = None

    @property
    def address(self) -> URL:
        return URL(self.url)

    @model_validator(mode="after")
    def _suits_its_protocol(self) -> Self:
        url = self.address
        if url.scheme not in _TAKES or bool(url.host) == (url.scheme == "file"):
            raise ValueError("url must start with sftp://HOST, s3://BUCKET, https://HOST or file:///")
        if foreign := self.model_fields_set & (set().union(*_TAKES.values()) - _TAKES[url.scheme]):
            raise ValueError(f"{min(foreign)} does not go with {url.scheme}://")
        needs = {
            "host_key or known_hosts": url.scheme != "sftp" or self.host_key or self.known_hosts,
            "password or private_key": url.scheme != "sftp" or self.password or self.private_key,
            "login": not (self.password or self.private_key) or self.login or url.user,
            "access_key and secret_key": url.scheme != "s3" or (self.access_key and self.secret_key),
            "a manifest": not url.scheme.startswith("http") or self.manifest,
            "manifest.at": url.scheme.startswith("http") or not self.manifest or self.manifest.at,
            "either a queue or a manifest": not (self.queue and self.manifest),
            "a folder without ..": ".." not in self.folder.split("/"),
        }
        if lacking := [what for what, is_met in needs.items() if not is_met]:
            raise ValueError(f"needs {lacking[0]}")
        return self


class _Document(_Strict):
    sources: dict[Annotated[str, Field(pattern=r"^[\w][\w.-]{0,63}$")], Any] | None
    """Required, so that a file which is being saved does not count as having none."""


class SourcesSettings(Settings):
    model_config = SettingsConfigDict(env_prefix="SDA_SOURCES_")

    file: Path | None = Field(None, description="The YAML file that lists the sources. It is read at each run.")
    settle_seconds: float = Field(30, ge=0, description="How long a partner's file must stay unchanged, by default.")

    def read(self) -> dict[str, Source | str]:
        """Each source, or what is wrong with it: one mistake does not stop the others."""
        given = read_document(_Document, self.file, self.variable("file")).sources if self.file else None
        sources: dict[str, Source | str] = {}
        for name, fields in (given or {}).items():
            try:
                sources[name] = Source.model_validate(fields)
            except ValidationError as error:
                sources[name] = f"sources.{name}: {complaint(error)}"
            except Exception as error:  # a library's own, whose text may quote a value
                sources[name] = f"sources.{name}: cannot be read: {type(error).__name__}"
        return sources
