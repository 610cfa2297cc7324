"""An operator's forms. One that is sent twice, as by a double click, acts once and gets the same answer twice."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Request, Response

from api import access
from api.dashboard.pages import Operator, page, see
from api.node import TheNode
from sda_common.database.connection import Database
from sda_common.errors import printable
from sda_common.reports.lookup import NotFound

router = APIRouter(include_in_schema=False)

# The same form counts as a new one two seconds after its answer, or five minutes after a replica died with it.
_BEGIN = """
    WITH forgotten AS (DELETE FROM sent_forms WHERE sent_at < now() - '1 hour'::interval AND sha256 <> $1)
    INSERT INTO sent_forms AS earlier (sha256) VALUES ($1)
    ON CONFLICT (sha256) DO UPDATE SET sent_at = now(), done_at = NULL, location = NULL, lines = NULL
    WHERE coalesce(earlier.done_at + '2 seconds'::interval, earlier.sent_at + '5 minutes'::interval) < now()
    RETURNING true
"""
_END = "UPDATE sent_forms SET done_at = now(), location = $2, lines = $3 WHERE sha256 = $1"
_FORGET = "DELETE FROM sent_forms WHERE sha256 = $1"
_ANSWER = "SELECT location, lines FROM sent_forms WHERE sha256 = $1 AND done_at IS NOT NULL"


@dataclass(frozen=True)
class Answer:
    location: str
    lines: list[str] = field(default_factory=list)
    """If there are any, a page shows them before it leads on to the location."""


@dataclass(frozen=True)
class SentForm:
    database: Database
    actor: str
    sha256: bytes

    async def once(self, act: Callable[[], Awaitable[Answer]]) -> Response:
        while not await self.database.fetchval(_BEGIN, self.sha256):
            for row in await self.database.fetch(_ANSWER, self.sha256):
                return self._response(Answer(*row))
            await asyncio.sleep(0.1)
        try:
            answer = await act()
        except BaseException:
            await self.database.execute(_FORGET, self.sha256)
            raise
        await self.database.execute(_END, self.sha256, answer.location, list(map(printable, answer.lines)))
        return self._response(answer)

    def _response(self, answer: Answer) -> Response:
        return see(f"/answers/{self.sha256.hex()}" if answer.lines else answer.location)


async def _sent_form(
    node: TheNode, request: Request, visit: Annotated[access.Visit, Depends(access.form_sender)]
) -> SentForm:
    """The fields include the session's CSRF token, so two people's forms are never the same."""
    token = await access.operator(visit.token)
    content = ascii((request.url.path, request.url.query, (await request.form()).multi_items()))
    return SentForm(node.database, token.actor, hashlib.sha256(content.encode()).digest())


Sent = Annotated[SentForm, Depends(_sent_form)]


@router.get("/answers/{sha256}")
async def show_answer(
    node: TheNode, visit: Operator, sha256: Annotated[str, Path(pattern="^[0-9a-f]{64}$")]
) -> Response:
    for location, lines in await node.database.fetch(_ANSWER, bytes.fromhex(sha256)):
        return page("answer", visit=visit, location=location, lines=lines)
    raise NotFound("This answer is no longer kept. The page of actions has what was done.")
