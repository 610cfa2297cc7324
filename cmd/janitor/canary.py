"""Noticing that the broker has lost its data, by the canary: a message that lies in a queue of its own for ever."""

from dataclasses import dataclass
from datetime import timedelta
from uuid import uuid4

import structlog

from janitor.redriving import Redriver
from sda_common.database.connection import Database
from sda_common.messaging import queues
from sda_common.messaging.broker import Broker
from sda_common.messaging.envelope import Envelope

log = structlog.get_logger()

_DELIVERED = "UPDATE outbox SET status = 'handled' WHERE status = 'sent' AND routing_key = ANY($1) AND sent_at < $2"
_SEEN = """
    INSERT INTO broker_watch (journalled_until) VALUES ($1)
    ON CONFLICT (only_row) DO UPDATE SET journalled_until = $1 WHERE $2
"""
# A broker whose canary has never been seen is a new one, and has no row.
_LOST = "UPDATE broker_watch SET lost_since = journalled_until WHERE lost_since IS NULL RETURNING lost_since"
_NOT_LOST_AFTER_ALL = "UPDATE broker_watch SET lost_since = NULL"


@dataclass(frozen=True)
class Canary:
    database: Database
    broker: Broker
    redriver: Redriver
    margin: timedelta
    """How long a message may be on its way out of a queue that looks empty."""

    async def recover_broker(self) -> int:
        """Send everything again that the broker may have held, if it has lost its data.

        Nobody reports on a message that others consume. It counts as delivered once its queue has been seen empty,
        by a broker that still has the canary.
        """
        before = await self.database.fetchval("SELECT now() - $1::interval", self.margin)
        found = await self.broker.look_at([*queues.UNREPORTED, queues.CANARY])  # the canary last
        if not found[queues.CANARY].waiting:
            return await self._recover()
        emptied = [key for queue, keys in queues.UNREPORTED.items() if not found[queue].waiting for key in keys]
        await self.database.execute(_DELIVERED, emptied, before)
        await self.database.execute(_SEEN, before, not found[queues.FROM_CENTRAL].waiting)
        return 0

    async def _recover(self) -> int:
        lost_since = await self.database.fetchval(_LOST)
        count = await self.redriver.resend_everything()
        await self.broker.publish(Envelope(uuid4(), queues.CANARY, b"{}", None))
        if lost_since:
            # A queue that is still starting up also looks empty. Then the old canary shows beside the new one.
            if (await self.broker.look_at([queues.CANARY]))[queues.CANARY].waiting > 1:
                await self.database.execute(_NOT_LOST_AFTER_ALL)
            else:
                log.error("the broker has lost its data", central_ega_may_have_to_resend_since=lost_since)
        return count
