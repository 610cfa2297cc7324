from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Annotated

from fastapi import Depends, Request

from api.logins import Logins
from sda_common.actions.own_orders import Orders
from sda_common.actions.tokens import Token
from sda_common.broker.connection import Broker
from sda_common.database.connection import Database
from sda_common.files.records import File
from sda_common.reports import diagnosis, inboxes, lookup
from sda_common.reports.lookup import Filter, ListedFile
from sda_common.reports.survey import survey
from sda_common.standalone import StandaloneSettings
from sda_common.storage.layout import InboxLayout
from sda_common.worker.queues import publish_due

_MOST_ALIKE = 100


@dataclass(frozen=True)
class Node:
    """What the routes work on."""

    database: Database
    broker: Broker
    layout: InboxLayout
    patience: timedelta
    logins: Logins
    mode: StandaloneSettings

    def orders(self, actor: str) -> Orders:
        return Orders(self.database, self.layout, self.mode, actor, partial(publish_due, self.broker))

    async def find(self, reference: str, owner: str | None = None) -> File:
        return await lookup.find(self.database, self.layout, reference, owner)

    async def files(self, token: Token, wanted: Filter, limit: int, offset: int) -> list[ListedFile]:
        """Of those that the token may see."""
        found = await lookup.list_files(self.database, wanted, limit, offset, users=_users_allowed(token, wanted))
        return await lookup.with_statuses(self.database, found, for_uploader=bool(token.user))

    async def unfinished(
        self, token: Token, wanted: Filter, limit: int, offset: int = 0
    ) -> list[inboxes.UnfinishedUpload]:
        return await inboxes.unfinished(self.database, wanted, limit, offset, users=_users_allowed(token, wanted))

    async def report(self, token: Token, reference: str) -> diagnosis.FileReport:
        try:
            file = await self.find(reference, token.user)
        except lookup.NotFound:
            for upload in await self.unfinished(token, Filter(path=reference), _MOST_ALIKE):
                if reference in (upload.filepath, f"{upload.user}/{upload.filepath}"):
                    raise lookup.NotFound(f"{reference} is {upload.status}. {upload.summary}") from None
            raise
        if token.user:
            return await diagnosis.report_for_uploader(self.database, file)
        return await diagnosis.report(self.database, await survey(self.broker), self.patience, file)


def _users_allowed(token: Token, wanted: Filter) -> list[str] | None:
    """A submitter's name is never searched for, which could find other users. None allows any."""
    if not token.user:
        return None
    return [token.user] if (wanted.user or "").casefold() in token.user.casefold() else []


async def _node_of(request: Request) -> Node:
    node: Node = request.app.state.node
    return node


TheNode = Annotated[Node, Depends(_node_of)]
