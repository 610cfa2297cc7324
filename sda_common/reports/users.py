"""All that the helpdesk needs to know of one user."""

import asyncio
from datetime import datetime

from pydantic import BaseModel

from sda_common.database.connection import Database
from sda_common.reports import inbox_items, inboxes, jobs, logins, search
from sda_common.reports.inbox_items import InboxFilter, InboxItem
from sda_common.reports.jobs import Job
from sda_common.reports.logins import Login
from sda_common.reports.lookup import NotFound
from sda_common.states import State

SHOWN = 10
"""How many inbox items, jobs and logins a user's report has."""

_LIST = f"""
    SELECT name, {inboxes.USED_BYTES.format(user="name")} AS inbox_bytes,
        (SELECT max(created_at) FROM files WHERE username = name) AS last_upload,
        (SELECT max(at) FROM logins WHERE username = name AND accepted) AS last_login
    FROM unnest($1::text[]) WITH ORDINALITY AS users (name, number) ORDER BY number
"""
_STATES = """
    SELECT state, count(*) AS files, coalesce(sum(size), 0)::bigint AS bytes FROM files WHERE username = $1
    GROUP BY state ORDER BY state
"""


class User(BaseModel):
    name: str
    inbox_bytes: int
    last_upload: datetime | None
    last_login: datetime | None


class FilesInState(BaseModel):
    state: State
    files: int
    bytes: int


class UserReport(User):
    quota_bytes: int | None
    states: list[FilesInState]
    inbox: list[InboxItem]
    jobs: list[Job]
    logins: list[Login]


async def list_users(database: Database, text: str, limit: int | None, offset: int = 0) -> list[User]:
    """Those whose names hold the text, in any letter case."""
    names = (await search.users_holding(database, text))[offset:][:limit]
    return [User(**row) for row in await database.fetch(_LIST, names)]


async def report(database: Database, text: str) -> UserReport:
    name = await _the_one_meant_by(database, text)
    [user], states, access, items, own_jobs = await asyncio.gather(
        database.fetch(_LIST, [name]),
        database.fetch(_STATES, name),
        inboxes.access(database),
        inbox_items.list_items(database, InboxFilter(), SHOWN, users=[name]),
        jobs.list_jobs(database, name, SHOWN, 0),
    )
    return UserReport(
        **user,
        quota_bytes=access.quota_bytes,
        states=[FilesInState(**row) for row in states],
        inbox=items,
        jobs=own_jobs,
        logins=await logins.list_logins(database, name, SHOWN, 0),
    )


async def _the_one_meant_by(database: Database, text: str) -> str:
    match await search.users_meant_by(database, text):
        case []:
            raise NotFound(f"No user matches {text}. A user is known from their first upload or login.")
        case [name]:
            return name
        case names:
            raise NotFound(f"{len(names):,} users match {text}. Name one: {', '.join(names[:SHOWN])}")
