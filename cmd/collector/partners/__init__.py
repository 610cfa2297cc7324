"""One short class for each protocol. Its calls block, may come from several threads, and change nothing."""

import posixpath
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Protocol

from sda_common.central.messages import Checksums
from sda_common.errors import SdaError
from sda_common.sources import Source
from sda_common.storage.base import Chunks, Entry, Listing


@dataclass(frozen=True)
class Offer:
    """A file that a listing, a manifest or an event says is there."""

    path: str
    location: str
    fingerprint: str | None = None
    checksums: Checksums = field(default_factory=Checksums)
    size: int | None = None
    flaw: str | None = None
    """Why it cannot be fetched."""


class Remote(Protocol):
    entry: Entry
    """Its size is -1 if the server does not tell."""

    def chunks(self, begin: int) -> Chunks:
        """Raises Outage if the transfer is cut, and Changed if the file does."""


class Partner(ABC):
    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def scan(self) -> Listing: ...

    @abstractmethod
    def open(self, location: str) -> AbstractContextManager[Remote]: ...

    @abstractmethod
    def close(self) -> None: ...

    def locate(self, reference: str, base: str) -> str:
        """Where a URL leads that stands in the manifest at `base`. Raises if that is outside the source."""
        root = self.source.url.rstrip("/") + "/"
        if reference.startswith(root):
            return self.beside(reference.removeprefix(root), "")
        if "://" in reference:
            raise SdaError("its URL is outside the source")
        return self.beside(reference, base)

    def beside(self, path: str, base: str) -> str:
        location = posixpath.normpath(posixpath.join(posixpath.dirname(base), path.lstrip("/")))
        if location.split("/")[0] in ("..", "."):
            raise SdaError("its path is outside the source")
        return location


def connect(source: Source) -> Partner:
    """A protocol's libraries are loaded when a source needs them."""
    module = {"file": "stored", "s3": "stored", "http": "https"}.get(scheme := source.address.scheme, scheme)
    partner: Partner = import_module(f"{__name__}.{module}").Connection(source)
    return partner


def fingerprint_of(entry: Entry) -> str:
    """A file on POSIX keeps this across a remount or a change of its mode, unlike its version."""
    return f"{entry.size}:{entry.modified}" if entry.identity else f"{entry.size}:{entry.version}"
