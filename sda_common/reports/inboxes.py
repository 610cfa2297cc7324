"""What an uploader needs to know of their inbox: how to reach it, how full it is, and what is half uploaded."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel

from sda_common.database.connection import Database
from sda_common.errors import is_storable
from sda_common.reports import search
from sda_common.reports.lookup import Filter
from sda_common.reports.statuses import Status, Turn
from sda_common.states import InboxKind
from sda_common.storage.layout import UNFINISHED

# After a rotation it is the key that was rotated to. Before the first, it is the oldest one that has not been retired.
_KEY = """
    SELECT id FROM keys WHERE retired_at IS NULL
    ORDER BY id = (SELECT key_id FROM rotations ORDER BY started_at DESC LIMIT 1) DESC, published_at, id LIMIT 1
"""
_ACCESS = f"SELECT sftp_address, sftp_fingerprint, s3_url, quota_bytes, ({_KEY}) AS key_id FROM inbox_access"
IN_PARTS = """
    SELECT id, username, filepath, inbox_path,
        (SELECT coalesce(sum(size), 0)::bigint FROM parts WHERE upload_id = id) AS size, modified_at
    FROM multipart_uploads WHERE etag IS NULL AND NOT is_aborted
"""
USED_BYTES = f"""
    coalesce((SELECT bytes FROM inbox_usage WHERE username = {{user}}), 0)
    + (SELECT coalesce(sum(size), 0)::bigint FROM ({IN_PARTS}) AS uploads WHERE username = {{user}})
"""
_USED = f"SELECT {USED_BYTES.format(user='$1')}"
# Many clients begin anew after an interruption, and leave what they had sent.
_UNFINISHED = f"""
    SELECT username AS user, filepath, size, modified_at FROM (
        SELECT username, filepath, replace(inbox_path, '/{UNFINISHED}/', '/') AS inbox_path, size, since AS modified_at
        FROM unannounced_uploads WHERE kind IN ('{InboxKind.UNFINISHED}', '{InboxKind.TEMPORARY}')
        UNION ALL SELECT username, filepath, inbox_path, size, modified_at FROM ({IN_PARTS}) AS in_parts
    ) AS uploads
    WHERE ($1::text[] IS NULL OR username = ANY($1)) AND ($2::text IS NULL OR inbox_path ~* $2)
    AND NOT EXISTS (SELECT FROM files WHERE files.inbox_path = uploads.inbox_path AND created_at > modified_at)
    ORDER BY modified_at DESC, filepath LIMIT $3 OFFSET $4
"""


class InboxAccess(BaseModel):
    public_key: str | None
    """The text of a Crypt4GH public key file. None until ingest has run once."""
    sftp_address: str | None
    sftp_fingerprint: str | None
    s3_url: str | None
    quota_bytes: int | None


class UnfinishedUpload(BaseModel):
    user: str
    filepath: str
    size: int
    """How much has arrived."""
    modified_at: datetime
    status: str = Status.UNFINISHED.word
    turn: Turn | None = Status.UNFINISHED.turn
    summary: str = Status.UNFINISHED.sentence


async def access(database: Database) -> InboxAccess:
    [row] = await database.fetch(_ACCESS)
    key_file = f"-----BEGIN CRYPT4GH PUBLIC KEY-----\n{row['key_id']}\n-----END CRYPT4GH PUBLIC KEY-----\n"
    return InboxAccess(**row, public_key=key_file if row["key_id"] else None)


async def used_bytes(database: Database, user: str) -> int:
    """As of the inbox daemon's last listing."""
    return int(await database.fetchval(_USED, user))


async def unfinished(
    database: Database, wanted: Filter, limit: int | None, offset: int = 0, *, users: Sequence[str] | None = None
) -> list[UnfinishedUpload]:
    """The newest first. They are no files yet, so none has a state or an error. `users` is as for a list of files."""
    if wanted.state or wanted.error_code or wanted.status not in (None, Status.UNFINISHED.word):
        return []
    if not is_storable(wanted.path or ""):
        return []
    if users is None and wanted.user is not None:
        users = await search.users_meant_by(database, wanted.user)
    rows = await database.fetch(_UNFINISHED, users, search.holding(wanted.path), limit, offset)
    return [UnfinishedUpload(**row) for row in rows]
