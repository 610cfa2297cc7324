"""Taking a file out of the archive, still encrypted, for a recipient."""

import hashlib
import tempfile
from pathlib import Path

from sda_common.concurrency import Lane, in_thread
from sda_common.crypt4gh.header import Header
from sda_common.crypt4gh.keys import Keyring
from sda_common.database import files
from sda_common.database.connection import Database
from sda_common.database.files import File
from sda_common.errors import Failure, NodeProblem, Rejection, SdaError
from sda_common.storage.base import Missing, Storage
from sda_common.storage.layout import body_key


async def export(
    database: Database, archive: Storage, keyring: Keyring, file: File, recipient: bytes, to: Path
) -> None:
    """Write a header for `recipient` and the body, checked by its SHA-256. `to` appears whole or not at all."""
    stored = await database.run(lambda sql: files.header_of(sql, file))
    if not (stored and file.decrypted_sha256):
        raise SdaError(f"The file is {file.state}: the archive holds no verified body for it.")
    if to.exists() and not to.is_file():
        raise SdaError(f"{to} is not a regular file.")
    try:
        header = keyring.open(Header.parse(stored)).seal_for(recipient)
    except Rejection:
        raise SdaError("None of the keys in SDA_PRIVATE_KEYS opens the file's header.") from None

    await in_thread(_write, header, archive, file, to)


def _write(header: bytes, archive: Storage, file: File, to: Path) -> None:
    sha256 = hashlib.sha256()
    with tempfile.TemporaryDirectory(dir=to.parent, prefix=".sda-export-") as folder:
        try:
            with (
                archive.open(body_key(file.id)) as body,
                (partial := Path(folder) / "partial").open("wb") as output,
                Lane(sha256.update) as hashing,
            ):
                output.write(header)
                for chunk in body.chunks():
                    hashing.put(chunk)
                    output.write(chunk)
        except Missing as error:
            raise Failure(NodeProblem.ARCHIVE_DAMAGED, str(error)) from error
        if sha256.hexdigest() != file.body_sha256:
            raise Failure(NodeProblem.ARCHIVE_DAMAGED, "its SHA-256 is not the recorded one")
        partial.replace(to)
