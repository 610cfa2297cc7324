"""Where uploads and bodies are kept: a POSIX folder or an S3 bucket, behind one interface."""

import os
from collections.abc import Mapping

from sda_common.errors import SettingError
from sda_common.storage.base import Storage
from sda_common.storage.inbox import Inbox
from sda_common.storage.posix import PosixStorage
from sda_common.storage.settings import StorageSettings

NAMES = ("inbox", "archive", "backup", "catalog")
OPTIONAL = ("backup", "catalog")

_APART_FROM = {"archive": ("inbox",), "backup": ("inbox", "archive"), "catalog": ("inbox", "archive", "backup")}


def has_storage(name: str, environment: Mapping[str, str] = os.environ) -> bool:
    return bool(environment.get(f"SDA_{name.upper()}_LOCATION"))


def load_storage(name: str, environment: Mapping[str, str] = os.environ) -> Storage:
    """The storage that the SDA_<NAME>_* settings describe, whatever its identity. `Storages` checks that."""
    settings = StorageSettings.of(name, environment)
    for other in _APART_FROM.get(name, ()):
        if has_storage(other, environment) and settings.overlaps(f"SDA_{other.upper()}_", environment):
            raise SettingError(settings.variable("location"), f"must be apart from the {other}")
    return Inbox(_storage_of(settings)) if name == "inbox" else _storage_of(settings)


def _storage_of(settings: StorageSettings) -> Storage:
    if not settings.is_s3:
        return PosixStorage(settings)
    from sda_common.storage.s3 import S3Storage  # the SDK costs time and memory that a POSIX node can spare

    return S3Storage(settings)
