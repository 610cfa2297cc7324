"""Taking a file out of the archive, still encrypted, for a recipient."""

from pathlib import Path

from sda.writing import replacing
from sda_common.concurrency import in_thread
from sda_common.crypt4gh.keys import Keyring
from sda_common.database import files
from sda_common.database.connection import Database
from sda_common.database.files import File
from sda_common.errors import Failure, NodeProblem, SdaError
from sda_common.storage import copies
from sda_common.storage.base import Storage


async def export(
    database: Database, archive: Storage, keyring: Keyring, file: File, recipient: bytes, to: Path
) -> None:
    """Write a header for `recipient` and the body, checked by its SHA-256. `to` appears whole or not at all."""
    stored = await database.run(lambda sql: files.header_of(sql, file))
    if not (stored and file.decrypted_sha256):
        raise SdaError(f"The file is {file.state}: the archive holds no verified body for it.")
    header = keyring.open_stored(stored).seal_for(recipient)
    try:
        await in_thread(_write, header, archive, file, to)
    except copies.Damage as damage:
        raise Failure(NodeProblem.ARCHIVE_DAMAGED, f"{damage}; run `sda fixity check {file.id}`") from damage


def _write(header: bytes, archive: Storage, file: File, to: Path) -> None:
    with replacing(to) as output, copies.opened(archive, file.body) as body:
        output.write(header)
        output.writelines(copies.proven(body.chunks(), file.body))
