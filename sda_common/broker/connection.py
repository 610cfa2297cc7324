"""The connection to RabbitMQ, which comes back by itself."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import cast

import aio_pika
import aiormq
from aio_pika.abc import AbstractChannel, AbstractConnection, AbstractIncomingMessage, AbstractQueue
from aio_pika.exceptions import (
    AMQPError,
    ChannelInvalidStateError,
    ChannelNotFoundEntity,
    InvalidFrameError,
    ProbableAuthenticationError,
)
from aiormq.abc import AbstractChannel as RawChannel
from pydantic import Field, HttpUrl, SecretStr
from pydantic_settings import SettingsConfigDict
from yarl import URL

from sda_common.broker.envelope import Envelope, correlation_id_of
from sda_common.broker.odd_properties import tolerate_odd_properties
from sda_common.errors import Misconfigured, Outage, SettingError, describe
from sda_common.settings import TlsSettings

EXCHANGE = "sda"
_TIMEOUT = 15
_RECONNECT_SECONDS = 0.5
_ERRORS = (AMQPError, ChannelInvalidStateError, OSError, RuntimeError)

# These report each failed connection at length. Our callers get an Outage, and say so once.
for _library in ("aiormq", "aio_pika"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)


class DefinitionMissing(Outage):
    """The broker is there, and lacks a queue or an exchange."""


class BrokerSettings(TlsSettings):
    model_config = SettingsConfigDict(env_prefix="SDA_BROKER_")

    url: SecretStr = Field(description="`amqps://USER:PASSWORD@HOST:PORT/VHOST`, or `amqp://` for no TLS.")
    password: SecretStr | None = Field(None, description="The password, if the URL has none.")
    management_url: HttpUrl | None = Field(
        None, description="The management API, for the same login. Without it, federation's state is not known."
    )

    @property
    def uses_tls(self) -> bool:
        return self.address.scheme == "amqps"

    @property
    def address(self) -> URL:
        with suppress(ValueError):
            url = URL(self.url.get_secret_value())
            if url.scheme in ("amqp", "amqps") and url.host and url.user:
                url = url.with_password(self.password.get_secret_value()) if self.password else url
                return url.with_query({"heartbeat": "10", **url.query})
        raise SettingError(self.variable("url"), "must look like amqps://USER:PASSWORD@HOST:PORT/VHOST")

    def check(self) -> None:
        if set(self.address.query) - {"heartbeat", "auth"}:
            raise SettingError(self.variable("url"), "takes no options but heartbeat and auth")
        super().check()
        if self.management_url and self.uses_tls != (self.management_url.scheme == "https"):
            raise SettingError(self.variable("management_url"), "must use TLS if and only if the broker's URL does")


@dataclass(frozen=True)
class Delivery:
    message: AbstractIncomingMessage
    lost: asyncio.Event
    """Set when the connection has gone, and the broker has taken the message back."""

    @property
    def body(self) -> bytes:
        return self.message.body

    @property
    def correlation_id(self) -> str | None:
        return correlation_id_of(self.message)

    async def acknowledge(self, *, with_earlier: bool = False) -> None:
        with suppress(Outage):  # then it comes again, which every consumer expects
            async with _talking():
                await self.message.ack(multiple=with_earlier)

    async def hand_back_with_earlier(self) -> None:
        """Let the broker give these messages to another consumer."""
        with suppress(Outage):  # then the broker has taken them back by itself
            async with _talking():
                await self.message.nack(multiple=True, requeue=True)


@dataclass(frozen=True)
class QueueDepth:
    waiting: int
    """Messages that have not been handed to a consumer."""
    consumers: int


@dataclass
class Subscription:
    queue: str
    prefetch: int
    receive: Callable[[Delivery], object]
    is_paused: bool = False
    _changed: asyncio.Event = field(default_factory=asyncio.Event)

    def set_paused(self, is_paused: bool) -> None:
        """While it is paused, the broker gives the queue's messages to other consumers."""
        self.is_paused = is_paused
        self._changed.set()

    async def until_paused_is(self, wanted: bool) -> None:
        while self.is_paused != wanted:
            self._changed.clear()
            await self._changed.wait()


@dataclass(frozen=True)
class _Session:
    connection: AbstractConnection
    confirming: RawChannel
    plain: RawChannel
    lost: asyncio.Event


class _Connection(aio_pika.Connection):
    def __del__(self) -> None:
        """Ours are closed explicitly. aio-pika would close a failed one here, in whichever thread collects it."""


class Broker:
    def __init__(self, settings: BrokerSettings, name: str) -> None:
        tolerate_odd_properties()
        self.settings = settings
        self._name = name
        self._subscriptions: list[Subscription] = []
        self._session: _Session | Outage = Outage("not connected to the broker yet")
        self._up = asyncio.Event()
        self._tried = asyncio.Event()

    def subscribe(self, queue: str, prefetch: int, receive: Callable[[Delivery], object]) -> Subscription:
        self._subscriptions.append(Subscription(queue, prefetch, receive))
        return self._subscriptions[-1]

    async def stay_connected(self) -> None:
        """Runs until it is cancelled. When any channel fails, the whole session is built again."""
        while True:
            try:
                async with self.connected() as lost:
                    await lost.wait()
            except Outage as outage:
                self._session = outage
                self._tried.set()
            await asyncio.sleep(_RECONNECT_SECONDS)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[asyncio.Event]:
        connection, lost = await self._connect(), asyncio.Event()
        consuming: list[asyncio.Task[None]] = []
        try:
            connection.close_callbacks.add(lambda *_: lost.set())
            async with _talking():
                confirming = await (await _open_channel(connection, lost, confirms=True)).get_underlay_channel()
                plain = await (await _open_channel(connection, lost)).get_underlay_channel()
                for subscription in self._subscriptions:
                    consuming.append(await _consume(await _open_channel(connection, lost), subscription, lost))
            self._session = _Session(connection, confirming, plain, lost)
            self._up.set()
            self._tried.set()
            yield lost
        finally:
            lost.set()
            for task in consuming:
                task.cancel()
            self._up.clear()
            self._session = Outage("the connection to the broker was lost")
            with suppress(*_ERRORS):
                await asyncio.wait_for(connection.close(), 3)

    async def wait_until_up(self) -> None:
        await self._up.wait()

    async def check(self) -> None:
        await self._tried.wait()
        session = self._current()
        async with _talking():
            await asyncio.shield(
                session.plain.basic_qos(prefetch_count=0)
            )  # aiormq closes a channel whose call is cancelled

    async def publish(self, envelope: Envelope, exchange: str = EXCHANGE) -> None:
        """Return once a queue holds the message durably."""
        session = self._current()
        async with _talking():
            await _publish(session.confirming, envelope, exchange, mandatory=True)

    async def publish_unconfirmed(self, envelopes: Iterable[Envelope]) -> None:
        """For messages that may be lost."""
        session = self._current()
        async with _talking():
            for envelope in envelopes:
                await _publish(session.plain, envelope, EXCHANGE, mandatory=False)

    async def look_at(self, names: Iterable[str]) -> dict[str, QueueDepth]:
        found = {}
        async with _talking(), self._current().connection.channel(publisher_confirms=False) as channel:
            for name in names:
                counts = (await channel.declare_queue(name, passive=True)).declaration_result
                found[name] = QueueDepth(counts.message_count or 0, counts.consumer_count or 0)
        return found

    def _current(self) -> _Session:
        if isinstance(self._session, Outage):
            raise self._session.with_traceback(None)
        return self._session

    async def _connect(self) -> AbstractConnection:
        settings = self.settings
        try:
            return await aio_pika.connect(
                settings.address,
                ssl_context=settings.tls_context(),
                timeout=_TIMEOUT,
                connection_class=_Connection,
                client_properties={"connection_name": self._name},
            )
        except ProbableAuthenticationError as error:
            raise Misconfigured(settings.variable("url"), "the broker refused the login") from error
        except InvalidFrameError as error:
            raise Misconfigured(
                settings.variable("url"), "the vhost is missing, down or closed to this user"
            ) from error
        except _ERRORS as error:
            if isinstance(refusal := error.__cause__ or error, ssl.SSLCertVerificationError):
                raise Misconfigured(settings.variable("tls_ca"), refusal.verify_message) from error
            raise Outage(f"cannot reach the broker: {describe(error)}") from error


async def _open_channel(
    connection: AbstractConnection, lost: asyncio.Event, *, confirms: bool = False
) -> AbstractChannel:
    channel = await connection.channel(publisher_confirms=confirms, on_return_raises=confirms)
    channel.close_callbacks.add(lambda *_: lost.set())
    (await channel.get_underlay_channel()).on_consumer_cancel_callbacks.add(lambda *_: lost.set())
    return channel


async def _publish(channel: RawChannel, envelope: Envelope, exchange: str, *, mandatory: bool) -> None:
    """aio-pika would wait for each message to be written to the socket. This way, many share one write."""
    await cast(aiormq.Channel, channel).basic_publish(
        envelope.body,
        exchange=exchange,
        routing_key=envelope.routing_key,
        properties=envelope.properties,
        mandatory=mandatory,
        wait=False,
    )


async def _consume(channel: AbstractChannel, subscription: Subscription, lost: asyncio.Event) -> asyncio.Task[None]:
    """Start consuming, and return a task that stops and starts again as the subscription is paused and resumed."""

    async def receive(message: AbstractIncomingMessage) -> None:
        subscription.receive(Delivery(message, lost))

    async def follow(queue: AbstractQueue, tag: str | None) -> None:
        with suppress(Outage):
            while True:
                await subscription.until_paused_is(tag is not None)
                async with _talking():
                    if tag is None:
                        tag = await queue.consume(receive)
                    else:
                        await queue.cancel(tag)
                        tag = None
        lost.set()

    await channel.set_qos(subscription.prefetch)
    queue = await channel.get_queue(subscription.queue, ensure=False)
    return asyncio.create_task(follow(queue, None if subscription.is_paused else await queue.consume(receive)))


@asynccontextmanager
async def _talking() -> AsyncIterator[None]:
    """Turn every way in which a call to the broker can fail or hang into an Outage."""
    try:
        async with asyncio.timeout(_TIMEOUT):
            yield
    except _ERRORS as error:
        kind = DefinitionMissing if isinstance(error, ChannelNotFoundEntity) else Outage
        raise kind(f"the broker failed: {describe(error)}") from error
    except asyncio.CancelledError:
        # aiormq ends the calls of a closed channel by cancelling what they wait for.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise Outage("the connection to the broker was lost") from None
