"""What a command needs of a node, opened from the SDA_* settings when it is first asked for."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from functools import cached_property
from typing import TypeVar

from sda_common.database import schema
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.storage import load_storage
from sda_common.storage.base import Storage
from sda_common.storage.layout import InboxLayout

T = TypeVar("T")


class Session(AsyncExitStack):
    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        super().__init__()
        self.environment = environment

    @cached_property
    def any_database(self) -> Database:
        """The database, whatever its schema."""
        database = Database(DatabaseSettings.load(environment=self.environment), "sda", patient=False)
        self.push_async_callback(database.close)
        return database

    async def database(self) -> Database:
        await self.any_database.run(schema.require_current)
        return self.any_database

    @cached_property
    def layout(self) -> InboxLayout:
        return InboxLayout.load(environment=self.environment)

    def storage(self, name: str) -> Storage:
        storage = load_storage(name, self.environment)
        self.callback(storage.close)
        return storage


def run(command: Callable[[Session], Awaitable[T]]) -> T:
    """Run a command. SIGINT, SIGTERM or SIGHUP cancels it once, and it is left to clean up."""

    async def whole() -> T:
        async with Session() as session:
            return await command(session)

    async def guarded() -> T:
        task = asyncio.create_task(whole())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        try:
            return await task
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None

    return asyncio.run(guarded())
