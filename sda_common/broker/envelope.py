"""A message's body with what the broker carries beside it."""

from dataclasses import dataclass, field
from uuid import UUID, uuid4

from aio_pika import DeliveryMode
from aio_pika.abc import AbstractIncomingMessage
from pamqp.commands import Basic

from sda_common.errors import printable


@dataclass(frozen=True)
class Envelope:
    routing_key: str
    body: bytes
    correlation_id: str | None
    id: UUID = field(default_factory=uuid4)

    @property
    def properties(self) -> Basic.Properties:
        return Basic.Properties(
            content_type="application/json",
            delivery_mode=DeliveryMode.PERSISTENT,
            message_id=str(self.id),
            correlation_id=self.correlation_id,
        )


def correlation_id_of(message: AbstractIncomingMessage) -> str | None:
    """Spelling its characters out can make it longer than AMQP allows for the answer's, so it is cut."""
    return printable(message.correlation_id or "").encode()[:255].decode(errors="ignore") or None
