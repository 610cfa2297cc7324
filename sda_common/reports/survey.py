"""What the broker has to say: its queues, and the link to Central EGA."""

import asyncio
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from sda_common import pipeline
from sda_common.broker.connection import Broker, DefinitionMissing
from sda_common.broker.management import Management
from sda_common.database.connection import Database
from sda_common.errors import Misconfigured, Outage, describe
from sda_common.standalone import is_standalone

_OF_THE_LINK = (pipeline.FROM_CENTRAL, pipeline.TO_CENTRAL, pipeline.DOWNLOAD)
_DUE = "SELECT kind, count(*) FROM tasks WHERE status = 'open' AND lease IS NULL AND due_at <= now() GROUP BY kind"


class Queue(BaseModel):
    name: str
    waiting: int
    consumers: int
    daemon: str | None


class Link(BaseModel):
    """None is unknown."""

    outbound: bool | None = None
    inbound: bool | None = None


class Survey(BaseModel):
    broker_error: str | None = None
    broker_error_code: Literal["misconfigured", "definition_missing", "away"] | None = None
    queues: list[Queue] = []
    link: Link = Link()
    standalone: bool = False
    """Such a node has no link, nor the queues for one."""


def without_broker(outage: Outage) -> Survey:
    match outage:
        case Misconfigured():
            return Survey(broker_error=describe(outage), broker_error_code="misconfigured")
        case DefinitionMissing():
            return Survey(broker_error=describe(outage), broker_error_code="definition_missing")
    return Survey(broker_error=describe(outage), broker_error_code="away")


async def survey(broker: Broker) -> Survey:
    names = [name for name in pipeline.QUEUES if name != pipeline.CANARY]
    try:
        found, inbound = await asyncio.gather(broker.look_at(names), _federation_runs(broker))
    except Outage as outage:
        return without_broker(outage)
    return Survey(
        queues=[Queue(name=name, daemon=pipeline.CONSUMER_OF.get(name), **vars(found[name])) for name in names],
        # The shovel consumes only while it is connected at both ends.
        link=Link(outbound=found[pipeline.TO_CENTRAL].consumers > 0, inbound=inbound),
    )


async def with_the_database(database: Database, seen: Survey) -> Survey:
    """Leave out the link if the node has none, and take a queue's length from its due tasks.

    The broker does not count the messages that a worker holds.
    """
    if await is_standalone(database):
        own = [queue for queue in seen.queues if queue.name not in _OF_THE_LINK]
        seen = seen.model_copy(update={"standalone": True, "link": Link(), "queues": own})
    due = dict(map(tuple, await database.fetch(_DUE)))

    def counted(queue: Queue) -> Queue:
        if queue.name in _OF_THE_LINK:
            return queue
        return queue.model_copy(update={"waiting": sum(due.get(kind, 0) for kind in pipeline.kinds_in(queue.name))})

    return seen.model_copy(update={"queues": list(map(counted, seen.queues))})


async def _federation_runs(broker: Broker) -> bool | None:
    with suppress(Outage):
        links = await Management(broker.settings).request("federation-links/{vhost}")
        return any(link.get("queue") == pipeline.FROM_CENTRAL and link["status"] == "running" for link in links)
    return None
