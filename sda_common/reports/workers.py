"""Who is running, as each daemon last reported, and who is not."""

import json
from datetime import datetime

from pydantic import BaseModel

from sda_common import pipeline
from sda_common.database.connection import Database

IS_LIVE = "seen_at > now() - '8 seconds'::interval"

_LIVE = (
    f"SELECT name, daemon, started_at, lacks, waiting_for, troubles FROM workers WHERE {IS_LIVE} ORDER BY daemon, name"
)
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


async def live(database: Database) -> list[Worker]:
    return [Worker(**dict(row, troubles=json.loads(row["troubles"]))) for row in await database.fetch(_LIVE)]


def absent(workers: list[Worker]) -> list[Absence]:
    return [
        Absence(daemon=name, optional=name in _OPTIONAL, consequence=_OPTIONAL.get(name, "files can get stuck"))
        for name in pipeline.DAEMONS
        if all(worker.daemon != name for worker in workers)
    ]
