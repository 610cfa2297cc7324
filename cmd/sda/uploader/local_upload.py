"""Putting a local file into the inbox, as an uploader would."""

import os
from pathlib import Path

from sda.session import Session
from sda.uploader import encryption
from sda_common.concurrency import in_thread
from sda_common.errors import SdaError
from sda_common.settings import has_variable
from sda_common.storage import load_storage
from sda_common.storage.base import IDENTITY, Storage


def is_encrypted(path: Path) -> bool:
    if not path.is_file():  # its size has to be known ahead, and it is read twice
        raise SdaError(f"{path} is not a regular file.")
    with path.open("rb") as file:
        return encryption.is_encrypted(file.read(64))


async def open_inbox(session: Session) -> Storage:
    """An uploader may have no login to the database. Then it is enough that the inbox has some identity."""
    if has_variable("SDA_DATABASE_URL", session.environment):
        return await session.storage("inbox")
    inbox = load_storage("inbox", session.environment)
    session.callback(inbox.close)
    identity = await in_thread(inbox.read_mark, IDENTITY)
    inbox.expect(identity or "")
    return inbox


def upload(inbox: Storage, key: str, source: Path, recipient: bytes | None) -> None:
    """Encrypt the file for `recipient` on the way, or without one copy it as it is."""
    with source.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        form = encryption.Encryption(recipient) if recipient else encryption.AsItIs()
        inbox.write(key, form.size_of(0, size), form.chunks(encryption.reads(file, 0, size), 0))
