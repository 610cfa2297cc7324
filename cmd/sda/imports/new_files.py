"""Recording examined files as the node's own, with their bodies where they lie."""

from dataclasses import dataclass
from uuid import UUID

from sda.imports.examination import Batch, NewFile
from sda.imports.old_system import OldFile
from sda.imports.report import Kind, Report
from sda_common.database.connection import Sql
from sda_common.errors import SdaError
from sda_common.preservation.storages import SAMPLE_SIZE
from sda_common.storage.layout import InboxLayout

_LONGEST_PATH = 1024

_OWNERS = "SELECT storage, key, file_id FROM copies WHERE key = ANY($1)"
_ADD_ACCESSIONS = "INSERT INTO accessions SELECT * FROM unnest($1::text[], $2::text[])"
# The inbox's layout may have been set after a rehearsal.
_FOLLOW_LAYOUT = """
    UPDATE files SET inbox_path = path FROM unnest($1::uuid[], $2::text[]) AS known (id, path)
    WHERE files.id = known.id AND files.id = ANY($1) AND inbox_path <> path
"""
# An erasure or a backup may have come since the files were examined.
_STILL_WITHOUT_BACKUP = """
    SELECT id FROM files WHERE id = ANY($1) AND body_sha256 IS NOT NULL AND backup_copy IS NULL FOR NO KEY UPDATE
"""
_NOTE_IN_STORAGE = f"""
    UPDATE storages SET catalog_due_at = clock_timestamp(), sample_keys = (sample_keys || $2::text[])[:{SAMPLE_SIZE}]
    WHERE name = $1
"""


@dataclass(frozen=True)
class Recorder:
    layout: InboxLayout
    report: Report

    async def record(self, sql: Sql, batch: Batch) -> None:
        """All of a batch or none of it. A dry run only counts."""
        if await sql.fetchval("SELECT current_key()") != batch.current_key:
            raise SdaError("A key rotation has begun. Run the import again, and it goes on where it was.")
        files, backups = await self._with_bodies_of_their_own(sql, batch)
        summary = self.report.summary
        summary.files += len(files)
        summary.bytes += sum(new.old.body_size or 0 for new in files)
        summary.second_copies += len(backups)
        if summary.dry_run:
            return
        await sql.execute(_FOLLOW_LAYOUT, [file.id for file in batch.known], [*map(self._inbox_path_of, batch.known)])
        known = {file.id for _, file in backups} - {new.old.id for new in files}
        changed = known - {file_id for (file_id,) in await sql.fetch(_STILL_WITHOUT_BACKUP, known)}
        backups = [(name, file) for name, file in backups if file.id not in changed]
        await self._insert_files(sql, files, {file.id for _, file in backups})
        copies = [(new.archive, new.old.key, new.old) for new in files]
        await _insert_copies(sql, copies + [(name, file.backup_key, file) for name, file in backups])

    async def _with_bodies_of_their_own(
        self, sql: Sql, batch: Batch
    ) -> tuple[list[NewFile], list[tuple[str, OldFile]]]:
        """Two files must not share an object: erasing or moving one would destroy the other."""
        keys = {new.old.key for new in batch.files} | {file.backup_key for _, file in batch.backups}
        owners = {(storage, key): file_id for storage, key, file_id in await sql.fetch(_OWNERS, keys)}
        files, refused = [], set()
        for new in batch.files:
            if (owner := owners.setdefault((new.archive, new.old.key), new.old.id)) == new.old.id:
                files.append(new)
            else:
                refused.add(new.old.id)
                self.report.about(new.old, Kind.CONFLICT, f"{new.old.key} is already the body of the file {owner}.")
        own_backups = []
        for name, file in batch.backups:
            if file.id not in refused and (name, file.backup_key) not in owners:
                owners[name, file.backup_key] = file.id
                own_backups.append((name, file))
        return files, own_backups

    async def _insert_files(self, sql: Sql, files: list[NewFile], backed_up: set[UUID]) -> None:
        if not files:
            return
        rows = [self._row_of(new, new.old.id in backed_up) for new in files]
        accession_ids, checksums = [new.old.accession_id for new in files], [new.old.decrypted_sha256 for new in files]
        await sql.execute(_ADD_ACCESSIONS, accession_ids, checksums)
        await sql.copy_records_to_table("files", columns=list(rows[0]), records=[tuple(row.values()) for row in rows])
        await sql.copy_records_to_table("headers", records=[(new.old.id, *new.header) for new in files])

    def _inbox_path_of(self, file: OldFile) -> str:
        path = self.layout.path_or_none(file.username, file.filepath)
        return path if path and len(path.encode()) <= _LONGEST_PATH else f"(imported)/{file.id}.c4gh"

    def _row_of(self, new: NewFile, has_backup: bool) -> dict[str, object]:
        file, system = new.old, self.report.summary.system
        return {
            "id": file.id,
            "accession_id": file.accession_id,
            "imported_from": system,
            "username": file.username,
            "filepath": file.filepath,
            "inbox_path": self._inbox_path_of(file),
            "correlation_id": str(file.id),
            "created_at": file.created_at,
            "state": "cancelled" if file.is_cancelled else "ready",
            "state_since": file.changed_at,
            "reason": f"It was cancelled in {system}." if file.is_cancelled else None,
            "size": file.size or len(file.header) + (file.body_size or 0),
            "encrypted_sha256": file.encrypted_sha256,
            "body_size": file.body_size,
            "body_sha256": file.body_sha256,
            "decrypted_size": file.decrypted_size,
            "decrypted_sha256": file.decrypted_sha256,
            "decrypted_md5": file.decrypted_md5,
            "backup_copy": "good" if has_backup else None,
            # The old system has removed a mapped file's upload. Without a checksum, no upload can be told to be its.
            "inbox_cleared": file.is_in_a_dataset or not file.encrypted_sha256,
        }


async def _insert_copies(sql: Sql, copies: list[tuple[str, str, OldFile]]) -> None:
    """They count as good, and have no time of a check until they have been read."""
    rows = [(name, key, file.id, file.body_size, "good") for name, key, file in copies]
    await sql.copy_records_to_table("copies", columns=["storage", "key", "file_id", "size", "condition"], records=rows)
    for storage in sorted({name for name, _, _ in copies}):
        await sql.execute(_NOTE_IN_STORAGE, storage, [key for name, key, _ in copies if name == storage][:SAMPLE_SIZE])
