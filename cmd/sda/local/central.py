"""A stand-in for Central EGA. It gives every verified file an accession ID.

It also triggers every upload, unless it is told to wait for `sda central submit`, as Central EGA waits for a submitter.
"""

import asyncio
import sys
from contextlib import suppress
from uuid import uuid4

import structlog
from pydantic import ValidationError

from sda.commands.options import Central
from sda.local.rabbitmq import FROM_FEGA, TO_FEGA
from sda_common import logs
from sda_common.broker.connection import Broker, BrokerSettings, Delivery
from sda_common.broker.envelope import Envelope
from sda_common.central.messages import Accession, Ingest, Message, Uploaded, Verified
from sda_common.errors import Outage

log = structlog.get_logger()

_AT_ONCE = 100


def accession_id_of(sha256: str) -> str:
    """As at Central EGA, the same content gets the same ID."""
    return f"EGAF{int(sha256, 16) % 10**11:011}"


def answer_to(body: bytes) -> Message | None:
    with suppress(ValidationError):
        upload = Uploaded.model_validate_json(body)
        return Ingest(user=upload.user, filepath=upload.filepath, encrypted_checksums=upload.encrypted_checksums)
    with suppress(ValidationError):
        file = Verified.model_validate_json(body)
        checksums = file.decrypted_checksums
        accession_id = accession_id_of(checksums.sha256 or "")
        return Accession(
            user=file.user, filepath=file.filepath, accession_id=accession_id, decrypted_checksums=checksums
        )
    return None


async def send(*orders: Message) -> None:
    broker = Broker(BrokerSettings.load("SDA_CENTRAL_"), "central")
    async with broker.connected():
        for at in range(0, len(orders), _AT_ONCE):
            envelopes = [Envelope(TO_FEGA, order.encode(), str(uuid4())) for order in orders[at : at + _AT_ONCE]]
            await asyncio.gather(*(broker.publish(envelope, "") for envelope in envelopes))


async def stand_in(*, waits: bool) -> None:
    broker = Broker(BrokerSettings.load("SDA_CENTRAL_"), "central")

    async def handle(delivery: Delivery) -> None:
        log.info("received", body=delivery.body.decode(errors="replace"))
        answer = answer_to(delivery.body)
        while not delivery.lost.is_set():
            try:
                if answer and not (waits and isinstance(answer, Ingest)):
                    await broker.publish(Envelope(TO_FEGA, answer.encode(), delivery.correlation_id), "")
                return await delivery.acknowledge()
            except Outage:
                await asyncio.sleep(1)

    async with asyncio.TaskGroup() as tasks:
        broker.subscribe(FROM_FEGA, _AT_ONCE, lambda delivery: tasks.create_task(handle(delivery)))
        await broker.stay_connected()


if __name__ == "__main__":
    logs.configure("info")
    asyncio.run(stand_in(waits=sys.argv[1] == Central.WAITING))
