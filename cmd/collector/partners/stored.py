"""A mounted folder or a bucket, read as the node reads its own."""

from contextlib import AbstractContextManager

from collector.partners import Partner, Remote
from sda_common.sources import Source
from sda_common.storage.base import Listing, Storage
from sda_common.storage.posix import PosixStorage
from sda_common.storage.settings import StorageSettings


class Connection(Partner):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._storage = _bucket(source) if source.address.scheme == "s3" else _folder(source)

    def scan(self) -> Listing:
        return self._storage.scan()

    def open(self, location: str) -> AbstractContextManager[Remote]:
        return self._storage.open(location)

    def close(self) -> None:
        self._storage.close()


def _folder(source: Source) -> Storage:
    return PosixStorage(_settings(location=source.address.path))


def _bucket(source: Source) -> Storage:
    from sda_common.storage.s3 import S3Storage

    assert source.access_key
    assert source.secret_key
    server = {"s3_endpoint": source.endpoint, "s3_region": source.region, "tls_ca": source.ca_file}
    keys = {"s3_access_key": source.access_key.read(), "s3_secret_key": source.secret_key.read()}
    return S3Storage(_settings(location=source.url, **server, **keys))


def _settings(**given: object) -> StorageSettings:
    prefix = "The source's "  # which an error then names the setting with
    return StorageSettings.load(prefix, {prefix + name: str(value) for name, value in given.items() if value})
