from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from fastapi import Depends, Request

from sda_common.database.connection import Database
from sda_common.database.files import File
from sda_common.messaging.broker import Broker
from sda_common.operations import diagnosis, lookup
from sda_common.operations.survey import survey
from sda_common.storage.layout import InboxLayout


@dataclass(frozen=True)
class Node:
    """What the routes work on."""

    database: Database
    broker: Broker
    layout: InboxLayout
    patience: timedelta
    cancel_grace: timedelta

    async def find(self, reference: str) -> File:
        return await lookup.find(self.database, self.layout, reference)

    async def report(self, reference: str) -> diagnosis.FileReport:
        return await diagnosis.report(
            self.database, await survey(self.broker), self.patience, await self.find(reference)
        )


async def _node_of(request: Request) -> Node:
    node: Node = request.app.state.node
    return node


TheNode = Annotated[Node, Depends(_node_of)]
