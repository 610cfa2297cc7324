"""Gathering the requests of many callers into batches."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

import structlog

from sda_common.errors import Outage, Postponed

log = structlog.get_logger()

Request = TypeVar("Request")
Answer = TypeVar("Answer")


class Batcher(Generic[Request, Answer]):
    """One batch runs at a time, and the next is whatever has come meanwhile. So a batch never waits to fill."""

    def __init__(self, run: Callable[[Sequence[Request]], Awaitable[Sequence[Answer]]]) -> None:
        """`run` answers each request in turn. If it raises, it must have changed nothing."""
        self._run = run
        self._waiting: list[tuple[Request, asyncio.Future[Answer]]] = []
        self._runner: asyncio.Task[None] | None = None

    def submit(self, request: Request) -> asyncio.Future[Answer]:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, answer))
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._run_all(), context=contextvars.Context())
        return answer

    async def _run_all(self) -> None:
        while batch := [(request, answer) for request, answer in self._waiting if not answer.cancelled()]:
            self._waiting = []
            await self._settle(batch)

    async def _settle(self, batch: list[tuple[Request, asyncio.Future[Answer]]]) -> None:
        try:
            results = await self._run([request for request, _ in batch])
        except Exception as error:
            if len(batch) == 1 or isinstance(error, Outage | Postponed):
                for _, answer in batch:
                    if not answer.cancelled():
                        answer.set_exception(error)
            else:
                log.warning("a batch failed, so its members go one by one", size=len(batch), error=error)
                for member in batch:
                    await self._settle([member])
        else:
            for (_, answer), result in zip(batch, results, strict=True):
                if not answer.cancelled():
                    answer.set_result(result)
