"""Checks of what keeps the last copies safe: the storages' identities and the catalogs."""

from contextlib import suppress

import asyncpg

from sda.doctor.findings import Flaw, Skipped, database_or_skip
from sda.doctor.node import OLDEST_AND_NEWEST
from sda.session import Session
from sda_common.concurrency import in_thread
from sda_common.storage.names import names_in, prefix_of, role_of

_SOME_BODIES = f"""
    SELECT file_id, key FROM copies
    WHERE storage = $1 AND NOT unwanted AND condition = 'good' AND file_id IN ({OLDEST_AND_NEWEST})
"""
_UNCATALOGUED = """
    SELECT count(*), min(created_at) < now() - '1 hour'::interval,
        (SELECT marked_at IS NOT NULL FROM storages WHERE name = 'catalog')
    FROM tasks WHERE status = 'open' AND kind = 'clear'
    AND created_at > coalesce((SELECT max(taken_at) FROM stored_catalogs), 'epoch')
"""
_KEPT = """
    SELECT reason, count(*) FROM tasks WHERE status = 'open' AND kind = 'clear' AND error_code = 'upload_kept'
    GROUP BY reason ORDER BY reason
"""


async def storage(name: str, session: Session) -> list[Flaw]:
    is_required = name == "inbox" or (name == "archive" and not names_in(session.environment, "archive"))
    if not (is_required or session.storages.is_set(name)):
        raise Skipped(f"{prefix_of(name)}LOCATION is not set here")
    session.storages.add(name)  # its settings can be judged without the database
    database = await database_or_skip(session)
    found = await session.storages.open(name)
    with suppress(asyncpg.InsufficientPrivilegeError):
        for file_id, key in await database.fetch(_SOME_BODIES, name) if role_of(name) == "archive" else ():
            if not await in_thread(found.exists, key):
                return [Flaw(f"The body of the ready file {file_id} is missing.", f"Run `sda fixity check {file_id}`.")]
    return []


async def mapped_uploads(session: Session) -> list[Flaw]:
    database = await database_or_skip(session)
    try:
        [(waiting, is_overdue, has_had_a_place)] = await database.fetch(_UNCATALOGUED)
        kept = await database.fetch(_KEPT)
    except asyncpg.InsufficientPrivilegeError:
        raise Skipped("this login cannot see them") from None

    fix = "See 'A mapped upload stays in the inbox' in the runbook. The node tries again by itself."
    flaws = [
        Flaw(f"Mapped uploads that stay in the inbox: {count:,}, because {why}", fix, "note") for why, count in kept
    ]
    if not (has_had_a_place and session.storages.is_set("catalog")) and (waiting or not has_had_a_place):
        detail = (
            "There is no place for catalogs, so mapped uploads stay in the inbox: each holds the only copy of its "
            f"header outside the database. Uploads that wait for this: {waiting:,}."
        )
        fix = "Set SDA_CATALOG_LOCATION for sda-janitor, and run `sda storage prepare`."
        flaws.append(Flaw(detail, fix, "fault" if waiting else "note"))
    elif is_overdue:
        detail = f"No catalog has been written for over an hour, so mapped uploads stay in the inbox: {waiting:,}."
        flaws.append(Flaw(detail, "Make sure that sda-janitor runs with SDA_CATALOG_LOCATION, and read its log."))
    return flaws
