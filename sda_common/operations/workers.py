"""Who is running, as each daemon last reported, and who is not."""

from datetime import datetime

from pydantic import BaseModel

from sda_common.database.connection import Database
from sda_common.messaging import queues
from sda_common.states import DRAINING

IS_LIVE = "seen_at > now() - '8 seconds'::interval"

_LIVE = f"SELECT name, daemon, started_at, waiting_for FROM workers WHERE {IS_LIVE} ORDER BY daemon, name"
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
    waiting_for: str | None
    """`DEPENDENCY: TROUBLE`, or several of those with `; ` between."""

    @property
    def is_hindered(self) -> bool:
        return self.waiting_for not in (None, f"daemon: {DRAINING}")


class Absence(BaseModel):
    daemon: str
    optional: bool
    consequence: str


async def live(database: Database) -> list[Worker]:
    return [Worker(**row) for row in await database.fetch(_LIVE)]


def absent(workers: list[Worker]) -> list[Absence]:
    return [
        Absence(daemon=name, optional=name in _OPTIONAL, consequence=_OPTIONAL.get(name, "files can get stuck"))
        for name in queues.DAEMONS
        if all(worker.daemon != name for worker in workers)
    ]
