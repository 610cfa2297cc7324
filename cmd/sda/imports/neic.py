"""The database of NeIC's Sensitive Data Archive."""

from contextlib import suppress

from asyncpg import Record

from sda.imports.old_system import Connection, OldDataset, OldFile, OldMember
from sda_common.errors import SdaError
from sda_common.states import DatasetStatus

NAME = "NeIC SDA"
VERSIONS = range(9, 25)

COUNT = "SELECT count(*) FROM sda.files"
FILES = """
    SELECT files.id, stable_id, submission_user, submission_file_path, submission_file_size, archive_file_path,
        archive_file_size, decrypted_file_size, backup_path, header, created_at, event, started_at, sums.*,
        mapped.file_id IS NOT NULL AS is_mapped
    FROM sda.files LEFT JOIN (
        SELECT DISTINCT ON (file_id) file_id, event, started_at FROM sda.file_event_log
        ORDER BY file_id, started_at DESC, id DESC
    ) AS latest ON latest.file_id = files.id LEFT JOIN (
        SELECT file_id,
            lower(max(checksum) FILTER (WHERE source = 'UPLOADED' AND type = 'SHA256')) AS encrypted_sha256,
            lower(max(checksum) FILTER (WHERE source = 'ARCHIVED' AND type = 'SHA256')) AS body_sha256,
            lower(max(checksum) FILTER (WHERE source = 'UNENCRYPTED' AND type = 'SHA256')) AS decrypted_sha256,
            lower(max(checksum) FILTER (WHERE source = 'UNENCRYPTED' AND type = 'MD5')) AS decrypted_md5
        FROM sda.checksums GROUP BY file_id
    ) AS sums ON sums.file_id = files.id
    LEFT JOIN (SELECT DISTINCT file_id FROM sda.file_dataset) AS mapped ON mapped.file_id = files.id
    ORDER BY files.id
"""
# The latest event counts, as it does for NeIC: a mapping after a release makes a dataset registered again.
DATASETS = """
    SELECT id, stable_id, coalesce(event, 'registered') AS status FROM sda.datasets LEFT JOIN (
        SELECT DISTINCT ON (dataset_id) dataset_id, event FROM sda.dataset_event_log
        ORDER BY dataset_id, event_date DESC, id DESC
    ) AS latest ON dataset_id = stable_id WHERE stable_id IS NOT NULL ORDER BY id
"""
_MEMBERS = """
    SELECT files.id, stable_id, (
        SELECT lower(checksum) FROM sda.checksums
        WHERE file_id = files.id AND source = 'UNENCRYPTED' AND type = 'SHA256'
    ) FROM sda.file_dataset JOIN sda.files ON files.id = file_id WHERE dataset_id = $1 AND stable_id IS NOT NULL
"""

_PROGRESS = {
    "registered": "Its upload has not ended. Let it end, or have its uploader send it to this node.",
    "uploaded": "It waits in the old inbox. Once that is this node's inbox, the node takes it from there.",
    "error": "NeIC has refused it, or has failed on it. Have its uploader send it to this node.",
}
_IN_THE_PIPELINE = (
    "It is {}, and has no accession ID yet. Let NeIC finish it and import again, or after the switch have Central EGA "
    "send its trigger again."
)


async def require_known_schema(old: Connection) -> None:
    if not await old.fetchval("SELECT to_regclass('sda.file_event_log') IS NOT NULL"):
        raise SdaError(f"This is no database of {NAME} with a schema of version {VERSIONS[0]} to {VERSIONS[-1]}.")
    if (version := await old.fetchval("SELECT max(version) FROM sda.dbschema_version")) not in VERSIONS:
        raise SdaError(f"{NAME}'s schema has version {version}. Only {VERSIONS[0]} to {VERSIONS[-1]} can be imported.")


def file_of(row: Record) -> OldFile:
    user, event = row["submission_user"] or "(unknown)", row["event"] or "registered"
    header = b""
    with suppress(ValueError):
        header = bytes.fromhex(row["header"] or "")
    return OldFile(
        id=row["id"],
        accession_id=row["stable_id"] or None,
        username=user,
        filepath=_without_folder(user, row["submission_file_path"]),
        created_at=row["created_at"],
        changed_at=row["started_at"] or row["created_at"],
        header=header,
        key=row["archive_file_path"].lstrip("/"),
        backup_key=(row["backup_path"] or row["archive_file_path"]).lstrip("/"),
        size=row["submission_file_size"],
        encrypted_sha256=row["encrypted_sha256"] or None,
        body_size=row["archive_file_size"],
        body_sha256=row["body_sha256"] or None,
        decrypted_size=row["decrypted_file_size"],
        decrypted_sha256=row["decrypted_sha256"] or None,
        decrypted_md5=row["decrypted_md5"] or None,
        is_in_a_dataset=row["is_mapped"],
        is_cancelled=event == "disabled" and not row["is_mapped"],
        progress=None if row["stable_id"] else _PROGRESS.get(event) or _IN_THE_PIPELINE.format(event),
    )


async def dataset_of(old: Connection, row: Record) -> OldDataset:
    members = [OldMember(*member) for member in await old.fetch(_MEMBERS, row["id"])]
    return OldDataset(row["stable_id"], DatasetStatus(row["status"]), members)


def _without_folder(user: str, path: str) -> str:
    """Until November 2024, NeIC kept the user's folder in the path."""
    folder, _, rest = path.partition("/")
    return rest if rest and folder in (user, user.replace("@", "_")) else path
