"""Where uploads and bodies are kept: a POSIX folder or an S3 bucket, behind one interface."""

import os
from collections.abc import Mapping

from sda_common.storage.base import Storage
from sda_common.storage.posix import PosixStorage
from sda_common.storage.settings import StorageSettings


def load_storage(name: str, environment: Mapping[str, str] = os.environ) -> Storage:
    """The storage that the SDA_<NAME>_* settings describe."""
    settings = StorageSettings.load(f"SDA_{name.upper()}_", environment)
    if not settings.is_s3:
        return PosixStorage(settings)
    from sda_common.storage.s3 import S3Storage  # the SDK costs time and memory that a POSIX node can spare

    return S3Storage(settings)
