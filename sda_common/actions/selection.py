"""Choosing the files for an action: by name, by a filter, or by why they are stuck."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from uuid import UUID

from sda_common.database.connection import Database
from sda_common.errors import SdaError
from sda_common.files import records
from sda_common.files.records import File
from sda_common.reports import diagnosis, lookup, search
from sda_common.reports.lookup import Filter
from sda_common.reports.survey import Survey
from sda_common.states import State
from sda_common.storage.layout import InboxLayout


async def named(database: Database, layout: InboxLayout, references: Iterable[str]) -> list[File]:
    found = [await lookup.find(database, layout, reference, only_one=True) for reference in references]
    return list({file.id: file for file in found}.values())


async def named_with_ids(
    database: Database, layout: InboxLayout, pairs: Iterable[tuple[str, str]]
) -> tuple[list[File], dict[UUID, str]]:
    """For references that each come with the accession ID that their file is to get."""
    files, ids = {}, dict[UUID, str]()
    for reference, accession_id in pairs:
        file = await lookup.find(database, layout, reference, only_one=True)
        if ids.setdefault(file.id, accession_id) != accession_id:
            raise SdaError(f"{reference} is given two IDs: {ids[file.id]} and {accession_id}.")
        files[file.id] = file
    return list(files.values()), ids


async def require_not_a_reference(database: Database, layout: InboxLayout, accession_id: str, file: File) -> None:
    """The other commands take several files. Here a second one would become the first one's ID, which never changes."""
    with suppress(lookup.NotFound):
        other = await lookup.find(database, layout, accession_id)
        if other.id != file.id and other.accession_id not in (accession_id, accession_id.upper()):
            raise SdaError(f"{accession_id} names another file, so it cannot be an ID. For several files, use --list.")


async def matching(database: Database, wanted: Filter, *, literally: bool = False) -> list[File]:
    """A user has to be named in full, and ready files are picked only by naming their state.

    A cancel destroys bodies, so it takes its filter `literally`, in the letter case that it was given in.
    """
    if wanted == Filter() or "" in dict(wanted).values():
        raise SdaError("Name the files, or give a filter that is not empty.")
    users = None
    if wanted.user is not None:
        users = [wanted.user] if literally else await search.users_meant_by(database, wanted.user, whole_name=True)
    states = None if wanted.state else [state for state in State if state != State.READY]
    found = await lookup.list_files(database, wanted, users=users, states=states)
    return [file for file in found if not literally or (wanted.path or "") in file.inbox_path]


async def stuck_for(
    database: Database, broker: Survey, patience: timedelta, cause: str, limit: int | None = None
) -> list[File]:
    groups = await diagnosis.stuck(database, broker, patience, cause=cause, limit=limit)
    file_ids = [file.id for group in groups for file in group.files if file.id]
    found = await database.run(lambda sql: records.by_id(sql, file_ids))
    return [found[file_id] for file_id in file_ids if found[file_id].state != State.READY]
