"""Where uploads and bodies are kept: a POSIX folder or an S3 bucket, behind one interface."""

import os
from collections.abc import Mapping
from itertools import takewhile

from sda_common.errors import SettingError
from sda_common.storage.base import Storage
from sda_common.storage.inbox import Inbox
from sda_common.storage.names import names_in, prefix_of
from sda_common.storage.posix import PosixStorage
from sda_common.storage.read_only import ReadOnly
from sda_common.storage.settings import ArchiveSettings, StorageSettings, settings_of


def has_storage(name: str, environment: Mapping[str, str] = os.environ) -> bool:
    return bool(environment.get(f"{prefix_of(name)}LOCATION"))


def load_storage(name: str, environment: Mapping[str, str] = os.environ) -> Storage:
    """The storage that the SDA_<NAME>_* settings describe, whatever its identity. `Storages` checks that."""
    settings = settings_of(name, environment)
    for other in takewhile(name.__ne__, names_in(environment)):
        if settings.overlaps(prefix_of(other), environment):
            raise SettingError(settings.variable("location"), f"must be apart from the {other}")
    storage = _storage_of(settings)
    if isinstance(settings, ArchiveSettings) and settings.read_only:
        return ReadOnly(storage)
    return Inbox(storage) if name == "inbox" else storage


def _storage_of(settings: StorageSettings) -> Storage:
    if not settings.is_s3:
        return PosixStorage(settings)
    from sda_common.storage.s3 import S3Storage  # the SDK costs time and memory that a POSIX node can spare

    return S3Storage(settings)
