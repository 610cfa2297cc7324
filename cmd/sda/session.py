"""What a command needs of a node, opened from the SDA_* settings when it is first asked for."""

import asyncio
import getpass
import os
import signal
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import asyncpg

from sda_common.database import schema
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.errors import Outage, SdaError, SettingError, printable
from sda_common.preservation.storages import Storages
from sda_common.settings import has_variable
from sda_common.standalone import StandaloneSettings, require_standalone
from sda_common.storage.base import Storage
from sda_common.storage.layout import InboxLayout
from sda_common.storage.names import names_in
from sda_common.tasks import Due

# These take a quarter of a command's time to import, so they are loaded only by the commands that use them.
if TYPE_CHECKING:
    from sda_common.actions.own_orders import Orders
    from sda_common.broker.connection import Broker
    from sda_common.reports.alerts import JudgedStatus
    from sda_common.reports.diagnosis import FileReport
    from sda_common.reports.survey import Survey

T = TypeVar("T")


class Session(AsyncExitStack):
    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        super().__init__()
        self.environment = environment

    @cached_property
    def any_database(self) -> Database:
        """The database, whatever its schema."""
        if not has_variable("SDA_DATABASE_URL", self.environment) and _is_logged_in_as_uploader():
            advice = "This command is for the node's operators. To see your own files, run `sda files list`."
            raise SettingError("SDA_DATABASE_URL", f"is not set. {advice}")
        database = Database(DatabaseSettings.load(environment=self.environment), "sda", patient=False)
        self.push_async_callback(database.close)
        return database

    async def database(self) -> Database:
        await self.any_database.run(schema.require_current)
        return self.any_database

    @cached_property
    def layout(self) -> InboxLayout:
        return InboxLayout.load(environment=self.environment)

    @cached_property
    def patience(self) -> timedelta:
        from sda_common.reports.diagnosis import DiagnosisSettings

        return DiagnosisSettings.load(environment=self.environment).patience

    def _broker(self) -> "Broker":
        from sda_common.broker.connection import Broker, BrokerSettings

        return Broker(BrokerSettings.load(environment=self.environment), "sda")

    async def survey(self) -> "Survey":
        from sda_common.reports.survey import survey, without_broker

        broker = self._broker()
        try:
            async with broker.connected():
                return await survey(broker)
        except Outage as outage:
            return without_broker(outage)

    async def database_and_survey(self) -> "tuple[Database, Survey]":
        return await asyncio.gather(self.database(), self.survey())

    async def status(self) -> "JudgedStatus":
        from sda_common.reports import alerts

        return (await alerts.judge(*await self.database_and_survey(), self.patience)).status

    @cached_property
    def examination(self) -> "asyncio.Task[JudgedStatus]":
        """The status after a look at the storages' stamps. All who wait for it share the one look."""

        async def examine() -> "JudgedStatus":
            await self.compare_stamps()
            return await self.status()

        return asyncio.create_task(examine())

    async def orders(self) -> "Orders":
        from sda_common.actions.own_orders import Orders
        from sda_common.worker.queues import publish_due

        async def publish(due: Sequence[Due]) -> None:
            if due and has_variable("SDA_BROKER_URL", self.environment):
                broker = self._broker()
                with suppress(Outage):  # the daemons also find their tasks by themselves
                    async with broker.connected():
                        await publish_due(broker, due)

        await require_standalone(database := await self.database())
        return Orders(database, self.layout, StandaloneSettings.load(environment=self.environment), actor(), publish)

    async def report(self, reference: str) -> "FileReport":
        from sda_common.reports import diagnosis, lookup

        database, broker = await self.database_and_survey()
        return await diagnosis.report(
            database, broker, self.patience, await lookup.find(database, self.layout, reference)
        )

    @cached_property
    def storages(self) -> Storages:
        storages = Storages(self.any_database, self.environment)
        self.callback(storages.close)
        return storages

    async def storage(self, name: str) -> Storage:
        """Raises unless it is there and is the node's."""
        await self.database()
        return await self.storages.open(name)

    async def compare_stamps(self) -> None:
        """Look whether any storage that can be reached from here shows that the database is older, as daemons do."""
        for name in names_in(self.environment):
            with suppress(SdaError, asyncpg.InsufficientPrivilegeError):
                await self.storage(name)
                await self.storages.require_current_database(name)


def _is_logged_in_as_uploader() -> bool:
    from sda.uploader import stored_login  # which no operator's command needs to load

    return stored_login.path().exists()


def actor() -> str:
    """Who is running the command, as far as this machine knows."""
    try:
        name = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user need not have a name
        name = f"uid {os.getuid()}"
    return printable(f"{name}@{socket.gethostname()}")


def with_database(command: Callable[[Database], Awaitable[T]]) -> T:
    async def on_node(node: Session) -> T:
        return await command(await node.database())

    return run(on_node)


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
