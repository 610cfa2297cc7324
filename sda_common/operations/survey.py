"""What the broker has to say: its queues, and the link to Central EGA."""

import asyncio
from contextlib import suppress

from pydantic import BaseModel

from sda_common.errors import Outage, describe
from sda_common.messaging import queues
from sda_common.messaging.broker import Broker
from sda_common.messaging.management import Management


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
    queues: list[Queue] = []
    link: Link = Link()


async def survey(broker: Broker) -> Survey:
    names = [name for name in queues.ALL if name != queues.CANARY]
    try:
        found, inbound = await asyncio.gather(broker.look_at(names), _federation_runs(broker))
    except Outage as outage:
        return Survey(broker_error=describe(outage))
    return Survey(
        queues=[Queue(name=name, daemon=queues.CONSUMER_OF.get(name), **vars(found[name])) for name in names],
        # The shovel consumes only while it is connected at both ends.
        link=Link(outbound=found[queues.TO_CENTRAL].consumers > 0, inbound=inbound),
    )


async def _federation_runs(broker: Broker) -> bool | None:
    with suppress(Outage):
        links = await Management(broker.settings).request("federation-links/{vhost}")
        return any(link.get("queue") == queues.FROM_CENTRAL and link["status"] == "running" for link in links)
    return None
