"""A message's body with what the broker carries beside it."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

import aio_pika
from aio_pika.abc import AbstractIncomingMessage

from sda_common.errors import printable
from sda_common.messaging.queues import FROM_CENTRAL


@dataclass(frozen=True)
class Envelope:
    id: UUID
    routing_key: str
    body: bytes
    correlation_id: str | None
    journal_id: int | None = None
    """The journal entry of the message from Central EGA that this one passes on."""
    repeated: bool = False
    """A worker may have started on this message before."""

    def to_amqp(self) -> aio_pika.Message:
        return aio_pika.Message(
            self.body,
            content_type="application/json",
            delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
            message_id=str(self.id),
            correlation_id=self.correlation_id,
            headers={"sda-journal": self.journal_id, "sda-repeated": self.repeated} if self._has_history else None,
        )

    @property
    def _has_history(self) -> bool:
        return (self.journal_id is not None or self.repeated) and not self.routing_key.startswith("files.")

    @classmethod
    def from_amqp(cls, queue: str, message: AbstractIncomingMessage) -> "Envelope":
        # Spelling characters out can make it longer than AMQP allows for the answer's.
        correlation_id = printable(message.correlation_id or "").encode()[:255].decode(errors="ignore") or None
        if queue != FROM_CENTRAL:
            with suppress(ValueError):
                entry = message.headers.get("sda-journal")
                repeated = bool(message.redelivered or message.headers.get("sda-repeated"))
                journal_id = entry if isinstance(entry, int) else None
                return cls(UUID(message.message_id or ""), queue, message.body, correlation_id, journal_id, repeated)
        # Someone else's message: its ID, if it has one, need not be unique, so it is known by its content.
        digest = hashlib.sha256(f"{queue}\0{correlation_id}\0".encode() + message.body).digest()
        return cls(UUID(bytes=digest[:16]), queue, message.body, correlation_id, repeated=bool(message.redelivered))
