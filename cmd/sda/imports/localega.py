"""The database of LocalEGA, which keeps neither a file's uploader nor its folders, and only files that are finished."""

from uuid import UUID, uuid5

from asyncpg import Record

from sda.imports.old_system import Connection, OldDataset, OldFile, OldMember
from sda_common.errors import SdaError
from sda_common.states import DatasetStatus

NAME = "LocalEGA"
USER = "(localega)"
_NAMESPACE = UUID("5b0c6f0e-6a0b-4d0c-9a56-0d6f3f1c7e21")
_MD5_LENGTH = 32

COUNT = "SELECT count(*) FROM public.file_table"
FILES = """
    SELECT stable_id, display_name, filesize, files.created_at, files.edited_at, relative_path, header, payload_size,
        lower(payload_checksum) AS payload_checksum, lower(decrypted_checksum) AS decrypted_checksum,
        file_stable_id IS NOT NULL AS is_mapped
    FROM public.file_table AS files LEFT JOIN private.file_table USING (stable_id)
    LEFT JOIN (SELECT DISTINCT file_stable_id FROM public.dataset_file_table) AS mapped ON file_stable_id = stable_id
    ORDER BY stable_id
"""
# A dataset's files may be listed before the dataset is.
DATASETS = """
    SELECT stable_id,
        CASE WHEN is_deprecated THEN 'deprecated' WHEN is_released THEN 'released' ELSE 'registered' END AS status
    FROM public.dataset_table
    FULL JOIN (SELECT DISTINCT dataset_stable_id AS stable_id FROM public.dataset_file_table) AS lists USING (stable_id)
    ORDER BY stable_id
"""
_MEMBERS = """
    SELECT file_stable_id, lower(decrypted_checksum)
    FROM public.dataset_file_table LEFT JOIN private.file_table ON stable_id = file_stable_id
    WHERE dataset_stable_id = $1
"""


async def require_known_schema(old: Connection) -> None:
    """LocalEGA does not number its schemas, so a missing column shows only when it is read."""
    if not await old.fetchval("SELECT true FROM pg_tables WHERE (schemaname, tablename) = ('private', 'file_table')"):
        raise SdaError(f"This is no database of {NAME} that can be imported: it has no table private.file_table.")


def file_of(row: Record) -> OldFile:
    key, checksum = (row["relative_path"] or "").lstrip("/"), row["decrypted_checksum"] or None
    is_md5 = len(checksum or "") == _MD5_LENGTH
    return OldFile(
        id=_id_of(row["stable_id"]),
        accession_id=row["stable_id"],
        username=USER,
        filepath=f"{row['display_name'] or row['stable_id']}.c4gh",
        created_at=row["created_at"],
        changed_at=row["edited_at"],
        header=row["header"] or b"",
        key=key,
        backup_key=key,
        size=row["filesize"],
        body_size=row["payload_size"],
        body_sha256=row["payload_checksum"] or None,
        decrypted_sha256=None if is_md5 else checksum,
        decrypted_md5=checksum if is_md5 else None,
        is_in_a_dataset=row["is_mapped"],
    )


async def dataset_of(old: Connection, row: Record) -> OldDataset:
    members = [OldMember(_id_of(each[0]), *each) for each in await old.fetch(_MEMBERS, row["stable_id"])]
    return OldDataset(row["stable_id"], DatasetStatus(row["status"]), members)


def _id_of(accession_id: str) -> UUID:
    """The same in every run."""
    return uuid5(_NAMESPACE, accession_id)
