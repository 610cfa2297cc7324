"""All that lies in the inbox, and why. It is as the inbox daemon last saw it."""

from collections.abc import Sequence
from datetime import datetime
from uuid import UUID

from asyncpg import Record
from pydantic import BaseModel, Field

from sda_common.database.connection import Database
from sda_common.errors import is_storable
from sda_common.files.records import FILE_OF_UPLOAD
from sda_common.json_limits import StrictModel
from sda_common.reports import search
from sda_common.reports.inboxes import IN_PARTS
from sda_common.states import InboxKind

WHY = {
    InboxKind.UNFINISHED: "Only a part has arrived.",
    InboxKind.TEMPORARY: "It has a client's temporary name, and is taken up once it has its real one.",
    InboxKind.UNREADABLE: "The inbox daemon cannot read it.",
    InboxKind.STRAY: "It is in no user's folder, or its name is too long or is not UTF-8, so it is never announced.",
    InboxKind.BUNDLE: "It is a bundle, which is unpacked when its uploader runs `sda submit` on it.",
    InboxKind.NEW: "It has just arrived, and is announced once it has settled and has been hashed.",
    InboxKind.WAITING: "It has been announced, and waits to be submitted.",
    InboxKind.INGESTING: "It has been submitted, and its file is not ready yet.",
    InboxKind.REJECTED: "The node cannot take it.",
    InboxKind.CANCELLED: "Its file has been cancelled.",
    InboxKind.KEPT: "Its file has an accession ID, so it is kept until that is mapped to a dataset.",
}
STAYING = {
    InboxKind.INGESTING: "its file is on its way, and has to be cancelled first",
    InboxKind.KEPT: "its file has an accession ID",
}
"""The kinds that no operator can remove, and why."""
_IS_MAPPED = "Its file has been mapped, and the node removes it once a catalog has the header."
_CAME_AGAIN = "It has been uploaded again since its file was mapped. Only its uploader can remove it."

_UNANNOUNCED = """
    SELECT inbox_path, username, filepath, kind, size, since, NULL::uuid AS file_id,
        (SELECT reason FROM unreadable_uploads WHERE inbox_path = upload.inbox_path) AS reason,
        NULL::text AS accession_id, false AS inbox_cleared, key, version
    FROM unannounced_uploads AS upload
    WHERE NOT EXISTS (SELECT FROM inbox_entries WHERE (inbox_path, version) = (upload.inbox_path, upload.version))
"""
_MULTIPART = f"""
    SELECT inbox_path, username, filepath, 'unfinished', size, modified_at, NULL::uuid, NULL, NULL, false,
        NULL::bytea, id || ' ' || extract(epoch FROM modified_at)
    FROM ({IN_PARTS}) AS upload
"""
_FOLDERS = """
    SELECT inbox_path, split_part(inbox_path, '/', 1), substr(inbox_path, strpos(inbox_path, '/') + 1), 'unreadable',
        NULL::bigint, since, NULL::uuid, reason, NULL, false, NULL::bytea, NULL
    FROM unreadable_uploads WHERE inbox_path LIKE '%/'
"""
_ANNOUNCED = f"""
    SELECT inbox_path, username, substr(inbox_path, strpos(inbox_path, '/') + 1), CASE
        WHEN needs_it AND accession_id IS NULL AND state <> 'cancelled' THEN 'ingesting'
        WHEN needs_it THEN 'kept'
        WHEN state = 'rejected' OR state = 'uploaded' AND error_code IS NOT NULL THEN 'rejected'
        WHEN state = 'cancelled' THEN 'cancelled'
        ELSE 'waiting'
    END, size, since, file.id, reason, accession_id, inbox_cleared, convert_to(inbox_path, 'UTF8'), version
    FROM inbox_entries AS upload LEFT JOIN LATERAL ({FILE_OF_UPLOAD}) AS file ON true
    WHERE NOT cleared AND NOT EXISTS (
        SELECT FROM unannounced_uploads WHERE inbox_path = upload.inbox_path AND version <> upload.version
    )
"""
# Each of the four lists is cut at the page's end by itself, so that a long one need not be read whole.
_FILTERED = """(
    SELECT * FROM ({}) AS items (
        inbox_path, username, filepath, kind, size, since, file_id, reason, accession_id, inbox_cleared, key, version
    ) WHERE ($3::text[] IS NULL OR username = ANY($3)) AND ($4::text IS NULL OR inbox_path ~* $4)
    AND ($5::text[] IS NULL OR kind = ANY($5)) AND ($6::timestamptz IS NULL OR since <= $6)
    AND ($7::text IS NULL OR inbox_path = $7)
    ORDER BY inbox_path LIMIT $1::bigint + $2::bigint
)"""
_LIST = f"""
    SELECT *, EXISTS (SELECT FROM dataset_files WHERE accession_id = page.accession_id) AS is_mapped FROM (
        {" UNION ALL ".join(map(_FILTERED.format, (_UNANNOUNCED, _MULTIPART, _FOLDERS, _ANNOUNCED)))}
        ORDER BY inbox_path, version LIMIT $1 OFFSET $2
    ) AS page ORDER BY inbox_path, version
"""


class InboxFilter(StrictModel):
    user: str | None = None
    """A name or a part of one, in any letter case. For a removal it is a whole name."""
    path: str | None = None
    """Text that the inbox path holds, in any letter case."""
    kind: list[InboxKind] | None = None
    before: datetime | None = None
    """Only what has lain there unchanged since this time."""
    inbox_path: str | None = None
    """Only what has this very path."""


class InboxItem(BaseModel):
    inbox_path: str
    user: str | None
    """None for what is in nobody's folder."""
    filepath: str
    kind: InboxKind
    why: str
    size: int | None
    since: datetime
    """When the node first saw it as it is now."""
    file_id: UUID | None
    key: bytes | None = Field(None, exclude=True)
    """As it is in the storage. None for a folder, or an upload in parts."""
    version: str | None = Field(None, exclude=True)
    """For an upload in parts, its ID and the time of its last part. None for a folder."""

    @property
    def why_it_stays(self) -> str | None:
        """Why no operator can remove it, or None if one can."""
        return "it is a folder" if self.version is None else STAYING.get(self.kind)


async def list_items(
    database: Database, wanted: InboxFilter, limit: int | None, offset: int = 0, *, users: Sequence[str] | None = None
) -> list[InboxItem]:
    """In the order of their paths. `users` are whole names, which take the place of the filter's search."""
    if not is_storable(f"{wanted.path}{wanted.inbox_path}"):
        return []
    if users is None and wanted.user is not None:
        users = await search.users_meant_by(database, wanted.user)
    tests = users, search.holding(wanted.path), wanted.kind or None, wanted.before, wanted.inbox_path
    rows = await database.fetch_with(search.PLANNED_ANEW, _LIST, limit, offset, *tests)
    return [InboxItem(**row, user=row["username"], why=_why(row)) for row in rows]


def _why(row: Record) -> str:
    kind = InboxKind(row["kind"])
    if kind is InboxKind.KEPT and row["is_mapped"]:
        return _CAME_AGAIN if row["inbox_cleared"] else _IS_MAPPED
    if kind is InboxKind.UNREADABLE and row["reason"]:
        return f"{WHY[kind]} ({row['reason']})"
    return str(row["reason"]) if kind is InboxKind.REJECTED and row["reason"] else WHY[kind]
