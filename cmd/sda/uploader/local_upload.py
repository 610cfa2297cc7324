"""Putting a local file into the inbox, as an uploader would."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from sda.session import Session
from sda_common.concurrency import in_thread
from sda_common.crypt4gh.header import DATA_KEY_SIZE, MAGIC, OpenHeader
from sda_common.crypt4gh.segments import NONCE_SIZE, PLAIN_SEGMENT_SIZE, SEGMENT_OVERHEAD, SEGMENT_SIZE
from sda_common.errors import SdaError
from sda_common.storage import load_storage
from sda_common.storage.base import CHUNK_SIZE, IDENTITY, Chunks, Storage

_SEGMENTS_PER_CHUNK = CHUNK_SIZE // SEGMENT_SIZE


def is_encrypted(path: Path) -> bool:
    if not path.is_file():  # its size has to be known ahead, and it is read twice
        raise SdaError(f"{path} is not a regular file.")
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


async def open_inbox(session: Session) -> Storage:
    """An uploader may have no login to the database. Then it is enough that the inbox has some identity."""
    if session.environment.get("SDA_DATABASE_URL") or session.environment.get("SDA_DATABASE_URL_FILE"):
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
        if recipient is None:
            return inbox.write(key, size, _chunks(b"", lambda: file.read(CHUNK_SIZE)))
        data_key = os.urandom(DATA_KEY_SIZE)
        header = OpenHeader((data_key,)).seal_for(recipient)
        size += len(header) + -(-size // PLAIN_SEGMENT_SIZE) * SEGMENT_OVERHEAD
        inbox.write(key, size, _chunks(header, lambda: _encrypt_some(file, ChaCha20Poly1305(data_key))))


def _chunks(first: bytes, read: Callable[[], bytes]) -> Chunks:
    yield memoryview(first)
    while chunk := read():
        yield memoryview(chunk)


def _encrypt_some(file: BinaryIO, cipher: ChaCha20Poly1305) -> bytes:
    pieces = []
    for _ in range(_SEGMENTS_PER_CHUNK):
        if plaintext := file.read(PLAIN_SEGMENT_SIZE):
            nonce = os.urandom(NONCE_SIZE)
            pieces += [nonce, cipher.encrypt(nonce, plaintext, None)]
    return b"".join(pieces)
