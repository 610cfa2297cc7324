"""Plays Central EGA at its own vhost, and sees only what it would see."""

import asyncio
import json
from collections import defaultdict
from dataclasses import dataclass
from uuid import uuid4

import aio_pika

from sda_common.broker.connection import Broker, BrokerSettings
from sda_common.broker.envelope import Envelope
from sda_common.errors import Outage
from tests.harness.waiting import eventually


@dataclass
class Heard:
    key: str
    body: dict
    correlation_id: str
    amqp: aio_pika.IncomingMessage | None = None

    def __getitem__(self, field):
        return self.body[field]


class CentralSide:
    """What Central EGA has heard. A subclass says how it sends."""

    def __init__(self):
        self.listeners = []
        self._received = defaultdict(list)

    async def order(self, kind, dataset_id, uploads=None):
        listed = {} if uploads is None else {"accession_ids": [upload.accession_id for upload in uploads]}
        return await self.send({"type": kind, "dataset_id": dataset_id, **listed})

    def received(self, user, filepath, *keys, **fields):
        return [
            message
            for message in self._received[user, filepath]
            if message.key in keys and all(message.body.get(name) == value for name, value in fields.items())
        ]

    def received_for(self, user):
        return [message for (owner, _), messages in self._received.items() if owner == user for message in messages]

    async def expect(self, user, filepath, *keys, count=1, **fields):
        """The `count`th such message, when it has come."""
        return (await eventually(lambda: self.received(user, filepath, *keys, **fields)[count - 1 :]))[0]

    def hear(self, message):
        self._received[message["user"], message["filepath"]].append(message)
        for listener in self.listeners:
            listener(message)


class Central(CentralSide):
    def __init__(self, environment):
        super().__init__()
        self.settings = BrokerSettings.load("SDA_CENTRAL_", environment)
        self.broker = Broker(self.settings, "test")
        self.broker.subscribe("from_fega", 500, self._receive)
        self._tasks = set()
        self._turns = asyncio.Semaphore(200)  # thousands of messages at once would all time out, again and again

    async def __aenter__(self):
        self.spawn(self.broker.stay_connected())
        await self.broker.wait_until_up()
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    def spawn(self, coroutine):
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)

    async def send(self, message, correlation_id=None):
        """Send a dict as JSON, or bytes as they are, until the broker confirms. Returns the correlation ID."""
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        correlation_id = correlation_id or str(uuid4())
        async with self._turns:
            while True:
                try:
                    await self.broker.publish(Envelope("to_fega", body, correlation_id), "")
                    return correlation_id
                except Outage:
                    await asyncio.sleep(0.2)

    async def send_amqp(self, message):
        async with await aio_pika.connect(self.settings.address, ssl_context=self.settings.tls_context()) as connection:
            await (await connection.channel()).default_exchange.publish(message, "to_fega")

    def _receive(self, delivery):
        amqp = delivery.message
        self.hear(Heard(amqp.routing_key, json.loads(amqp.body), amqp.correlation_id, amqp))
        self.spawn(delivery.acknowledge())
