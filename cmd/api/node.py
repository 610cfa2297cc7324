from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from fastapi import Depends, Request

from sda_common.actions.tokens import Token
from sda_common.broker.connection import Broker
from sda_common.database.connection import Database
from sda_common.files.records import File
from sda_common.reports import diagnosis, lookup
from sda_common.reports.lookup import FileView, Filter
from sda_common.reports.survey import survey
from sda_common.storage.layout import InboxLayout


@dataclass(frozen=True)
class Node:
    """What the routes work on."""

    database: Database
    broker: Broker
    layout: InboxLayout
    patience: timedelta

    async def find(self, reference: str, owner: str | None = None) -> File:
        return await lookup.find(self.database, self.layout, reference, owner)

    async def files(self, token: Token, wanted: Filter, limit: int, offset: int) -> list[FileView]:
        """Of those that the token may see."""
        if token.user and wanted.user not in (None, token.user):
            return []
        found = await lookup.list_files(
            self.database, wanted.model_copy(update={"user": token.user or wanted.user}), limit, offset
        )
        return [view.for_uploader() if token.user else view for view in map(FileView.of, found)]

    async def report(self, token: Token, reference: str) -> diagnosis.FileReport:
        file = await self.find(reference, token.user)
        if token.user:
            return await diagnosis.report_for_uploader(self.database, file)
        return await diagnosis.report(self.database, await survey(self.broker), self.patience, file)


async def _node_of(request: Request) -> Node:
    node: Node = request.app.state.node
    return node


TheNode = Annotated[Node, Depends(_node_of)]
