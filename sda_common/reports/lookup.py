"""Finding files, and telling their story."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel

from sda_common import pipeline, tasks
from sda_common.database.connection import Database
from sda_common.errors import ERROR_CODES, NOT_THE_UPLOADERS_FAULT, SdaError, UploadProblem, is_storable
from sda_common.files.records import COLUMNS, File
from sda_common.findings import Finding, findings_in
from sda_common.json_limits import StrictModel
from sda_common.reports import search, statuses
from sda_common.reports.statuses import Turn
from sda_common.standalone import IS_STANDALONE
from sda_common.states import Condition, State
from sda_common.storage.layout import InboxLayout

_THEIRS = f"SELECT {COLUMNS} FROM files WHERE username = coalesce($2, username)"
_BY_ID = f"{_THEIRS} AND id = $1"
_BY_PATH = f"{_THEIRS} AND inbox_path = $1 {statuses.THE_ONE_THAT_COUNTS.format(table='files')}"
_BY_ACCESSION = (
    f"{_THEIRS} AND accession_id = $1 ORDER BY state = 'cancelled', body_sha256 IS NULL, created_at DESC LIMIT 10"
)
_BY_CORRELATION = f"""
    {_THEIRS} AND id IN (
        SELECT file_id FROM events WHERE correlation_id = $1 UNION
        SELECT file_id FROM journal JOIN tasks ON journal_id = journal.id WHERE journal.correlation_id = $1
    ) ORDER BY created_at DESC LIMIT 10
"""
# A message from Central EGA has its file only once it has ended. Until then it shows for every file that it may mean.
# A task that a daemon has added for itself shows only if it has had to wait.
_TIMELINE = f"""
    WITH own AS (
        SELECT * FROM tasks WHERE kind = ANY($4) AND id = ANY (ARRAY(
            SELECT id FROM tasks WHERE file_id = $1
            UNION ALL
            SELECT tasks.id FROM journal JOIN tasks ON journal_id = journal.id
            WHERE journal.inbox_path = $2 AND file_id IS NULL AND received_at > $3
        ))
        AND CASE WHEN {tasks.IS_FOR_CENTRAL} THEN NOT {IS_STANDALONE}
        ELSE added_by <> ($5::text[])[array_position($4, kind)] OR reason IS NOT NULL END
    )
    SELECT at, 'event' AS kind, event AS what, detail, actor, correlation_id, NULL::bytea AS body
    FROM events WHERE file_id = $1
    UNION ALL
    SELECT received_at, 'received', type, NULL, coalesce(sender, 'Central EGA'), correlation_id, body FROM journal
    WHERE id IN (SELECT journal_id FROM own)
    UNION ALL
    SELECT created_at, 'sent', kind,
        concat_ws(CASE status WHEN 'done' THEN ', after: ' ELSE ': ' END, status, reason),
        added_by, correlation_id, {tasks.BODY}
    FROM own AS tasks
    ORDER BY at
"""
_TO_MEND = "Run `sda fixity check --deep {}`. If damage remains, see 'A copy is damaged' in the runbook."
_WITH_STATUS = f"SELECT {COLUMNS}, {statuses.COLUMNS} FROM files WHERE id = ANY($1)"


class NotFound(SdaError):
    pass


class Filter(StrictModel):
    """A misspelt field is refused, since leaving it out would widen what an action applies to."""

    state: State | None = None
    status: str | None = None
    user: str | None = None
    """A name or a part of one, in any letter case."""
    path: str | None = None
    """Text that the inbox path holds, in any letter case. That path starts with the user's name."""
    error_code: str | None = None


class FileView(BaseModel):
    id: UUID
    user: str
    filepath: str
    state: State
    accession_id: str | None
    reason: str | None
    error_code: str | None
    correlation_id: str
    created_at: datetime
    state_since: datetime
    size: int | None
    encrypted_sha256: str | None
    body_sha256: str | None
    decrypted_size: int | None
    decrypted_sha256: str | None
    decrypted_md5: str | None
    findings: list[Finding]
    archive_copy: Condition | None
    """Only for a file that has an accession ID and keeps its body."""
    backup_copy: Condition | None
    checked_at: datetime | None
    decrypt_fault: str | None
    erased_at: datetime | None
    imported_from: str | None
    proven: bool | None
    """Whether verify has decrypted it. Only for an imported file that keeps its body."""

    def facts(self) -> dict[str, object]:
        """What people are shown of it."""
        return {
            "ID": self.id,
            "Error code": self.error_code,
            "Accession ID": self.accession_id,
            "Erased": self.erased_at,
            "Imported from": self.imported_from,
            "Proven": None if self.proven is None else "yes" if self.proven else "not yet",
            "Correlation ID": self.correlation_id,
            "Upload size": self.size,
            "Upload SHA-256": self.encrypted_sha256,
            "Body SHA-256": self.body_sha256,
            "Plain size": self.decrypted_size,
            "Plain SHA-256": self.decrypted_sha256,
            "Plain MD5": self.decrypted_md5,
            "Findings": " · ".join(finding.text for finding in self.findings) or None,
            "Archive copy": self.archive_copy,
            "Backup copy": self.backup_copy,
            "Last checked": self.checked_at,
            "Does not decrypt": self.decrypt_fault,
            "To mend it": _TO_MEND.format(self.id) if self.is_damaged else None,
        }

    @property
    def is_damaged(self) -> bool:
        return bool(
            self.decrypt_fault or {self.archive_copy, self.backup_copy} & {Condition.DAMAGED, Condition.MISSING}
        )

    def for_uploader(self) -> "FileView":
        """Without the node's own troubles."""
        hidden = dict.fromkeys(["archive_copy", "backup_copy", "checked_at", "decrypt_fault"])
        return FileView(**dict(self) | hidden | hiding_node_problems(self.error_code))

    @classmethod
    def of(cls, file: File) -> "FileView":
        archive_copy = file.archive_copy if file.is_preserved else None
        shown = {"user": file.username, "encrypted_sha256": file.encrypted.sha256, "archive_copy": archive_copy}
        proven = not file.is_unproven if file.imported_from and file.is_preserved else None
        return cls(**vars(file) | shown | {"proven": proven, "findings": findings_in(file.findings)})


class ListedFile(FileView):
    status: str
    """What people are shown in place of the state."""
    turn: Turn | None
    """Who has to act next, if anybody."""
    summary: str
    newer_upload: UUID | None
    """The file that counts at the same path, if this is not that one."""


async def with_statuses(database: Database, files: Sequence[File], *, for_uploader: bool = False) -> list[ListedFile]:
    """The files are read again, so that each one's state and status are of the same moment."""
    rows = {row["id"]: row for row in await database.fetch(_WITH_STATUS, [file.id for file in files])}
    listed = []
    for row in (rows[file.id] for file in files):
        view = FileView.of(File.of(row))
        view = view.for_uploader() if for_uploader else view
        status = statuses.described(dict(row), view.reason)
        listed.append(ListedFile(**dict(view), **status, newer_upload=row["newer_upload"]))
    return listed


def hiding_node_problems(error_code: str | None) -> dict[str, str | None]:
    """The fields to replace in what an uploader is shown."""
    if error_code and error_code.upper() not in UploadProblem.__members__:
        return {"error_code": None, "reason": NOT_THE_UPLOADERS_FAULT}
    return {}


class Moment(BaseModel):
    at: datetime
    kind: Literal["event", "received", "sent"]
    what: str
    detail: str | None
    actor: str
    correlation_id: str | None
    message: Any


async def find(
    database: Database, layout: InboxLayout, reference: str, owner: str | None = None, *, only_one: bool = False
) -> File:
    """The file with this UUID, accession ID or correlation ID, or the newest one at USER/PATH.

    With an `owner`, other users' files do not exist, and PATH alone will do. Files that share an accession ID have the
    same content, so any of them will do, unless `only_one` may answer to the reference.
    """
    searches: list[tuple[str, object]] = []
    with suppress(ValueError):
        searches.append((_BY_ID, UUID(reference)))
    with suppress(ValueError):
        user, filepath = reference.split("/", 1)
        searches.append((_BY_PATH, layout.path_of(user, filepath)))
    if owner and (own_path := layout.path_or_none(owner, reference)):
        searches.append((_BY_PATH, own_path))
    searches += [(_BY_ACCESSION, reference), (_BY_ACCESSION, reference.upper()), (_BY_CORRELATION, reference)]
    for query, key in searches:
        if is_storable(reference) and (found := [File.of(row) for row in await database.fetch(query, key, owner)]):
            if _are_ambiguous(found, only_one, by_accession=query == _BY_ACCESSION):
                raise NotFound(f"Several files match {reference}. Name one: {', '.join(str(f.id) for f in found)}")
            return found[0]
    if re.fullmatch(r"EGAF\d+", reference.upper()):
        raise NotFound(f"No file has been given the accession ID {reference}.")
    raise NotFound(f"No file matches {reference}. Give a UUID, an accession ID, a correlation ID or USER/PATH.")


def _are_ambiguous(found: list[File], only_one: bool, *, by_accession: bool) -> bool:
    if by_accession:  # a file that is cancelled counts only if all of them are, and one that is erased never does
        kept = [file for file in found if file.body_sha256]
        return only_one and len([file for file in kept if file.state != State.CANCELLED] or kept) > 1
    return len({file.id if only_one else file.inbox_path for file in found}) > 1


async def list_files(
    database: Database,
    wanted: Filter,
    limit: int | None = None,
    offset: int = 0,
    *,
    users: Sequence[str] | None = None,
    states: Collection[State] | None = None,
) -> list[File]:
    """Newest first. Within one state, that is those that came into it last.

    `users` are whole names, which take the place of the filter's search. `states` narrows the filter down.
    """
    if wanted.error_code not in (None, *ERROR_CODES):
        raise SdaError(f"The error code must be one of {', '.join(ERROR_CODES)}.")
    if wanted.status not in (None, *statuses.OF_FILES):
        raise SdaError(f"The status must be one of {', '.join(statuses.OF_FILES)}.")
    if wanted.status == statuses.Status.UNFINISHED.word:  # those are no files yet
        return []
    if users is None and wanted.user is not None:
        users = await search.users_meant_by(database, wanted.user)
    if users == [] or not is_storable("".join([wanted.path or "", *(users or ())])):
        return []
    tests: dict[str, object] = {
        "state = {}": wanted.state,
        "state = ANY({})": states,
        "error_code = {}": wanted.error_code,
        "inbox_path ~* {}": search.holding(wanted.path),
    }
    if users:  # an index has one user's files in their order
        tests |= {"username = {}": users[0]} if len(users) == 1 else {"username = ANY({})": users}
    if wanted.status:
        behind = ", ".join(f"'{state}'" for state in statuses.states_behind(wanted.status))
        tests[f"state IN ({behind}) AND {statuses.STATUS} = {{}}"] = wanted.status
    given = {test: value for test, value in tests.items() if value is not None}
    where = " AND ".join(test.format(f"${number}") for number, test in enumerate(given, 3)) or "true"
    newest = f"ORDER BY {'state_since' if wanted.state or wanted.status else 'created_at'} DESC, id DESC"
    page = f"SELECT id FROM files WHERE {where} {newest} LIMIT $1 OFFSET $2"
    query = f"SELECT {COLUMNS} FROM files WHERE id = ANY (ARRAY({page})) {newest}"
    return [
        File.of(row) for row in await database.fetch_with(search.PLANNED_ANEW, query, limit, offset, *given.values())
    ]


async def timeline(database: Database, file: File) -> list[Moment]:
    daemons = {kind.name: kind.daemon for kind in pipeline.KINDS.values() if kind.queue}
    rows = await database.fetch(
        _TIMELINE, file.id, file.inbox_path, file.created_at, list(daemons), list(daemons.values())
    )
    moments = [Moment(**dict(row), message=json.loads(row["body"] or "null")) for row in rows]
    for moment in moments:
        if moment.kind == "sent":
            kind = pipeline.KINDS[moment.what]
            moment.what = kind.routing_key
            if kind is pipeline.ANNOUNCEMENT:
                moment.detail = f"{moment.message['operation']}, {moment.detail}"
            elif not kind.is_outbound:
                moment.detail = f"{kind.name} task, {moment.detail}"
    return moments
