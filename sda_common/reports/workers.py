"""Who is running, as each daemon last reported, and who is not."""

import json
from datetime import datetime

from pydantic import BaseModel

from sda_common import pipeline
from sda_common.database.connection import Database
from sda_common.errors import SdaError

IS_LIVE = "NOT has_left AND seen_at > now() - '8 seconds'::interval"

_LIVE = (
    f"SELECT name, daemon, started_at, lacks, waiting_for, troubles FROM workers WHERE {IS_LIVE} ORDER BY daemon, name"
)
_IN_USE = """
    SELECT daemon FROM workers WHERE seen_at > now() - '1 day'::interval
    UNION SELECT 'inbox' FROM inbox_access WHERE s3_url IS NOT NULL OR sftp_fingerprint IS NOT NULL
    UNION SELECT 'notify' FROM subscribers UNION SELECT 'collector' FROM sources WHERE enabled
"""
_OPTIONAL = {
    "inbox": "no upload is announced, unless another inbox server does that",
    "api": "there is no dashboard or API",
    "notify": "no subscriber is told anything",
    "collector": "nothing is fetched from partners",
}


class Worker(BaseModel):
    name: str
    daemon: str
    started_at: datetime
    lacks: list[str]
    """The dependencies that it cannot use, or `daemon` while it is draining."""
    waiting_for: str | None
    """The same with each one's trouble, for people to read."""
    troubles: dict[str, str]
    """By dependency. A storage that it can do without is here, and not in `lacks`."""

    @property
    def is_hindered(self) -> bool:
        return self.lacks not in ([], ["daemon"])


class Absence(BaseModel):
    daemon: str
    optional: bool
    consequence: str
    is_missed: bool
    """Whether this node uses it: it cannot do without, or it has run within a day, or it has work."""


async def live(database: Database) -> list[Worker]:
    return [Worker(**dict(row, troubles=json.loads(row["troubles"]))) for row in await database.fetch(_LIVE)]


async def absent(database: Database, workers: list[Worker]) -> list[Absence]:
    in_use = {daemon for (daemon,) in await database.fetch(_IN_USE)}
    return [
        Absence(
            daemon=name,
            optional=name in _OPTIONAL,
            consequence=_OPTIONAL.get(name, "files can get stuck"),
            is_missed=name not in _OPTIONAL or name in in_use,
        )
        for name in pipeline.DAEMONS
        if all(worker.daemon != name for worker in workers)
    ]


async def is_running(database: Database, daemon: str) -> bool:
    return any(worker.daemon == daemon for worker in await live(database))


async def require_running(database: Database, daemon: str) -> None:
    if not await is_running(database, daemon):
        raise SdaError(f"No sda-{daemon} is running.")
