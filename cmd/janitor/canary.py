"""Noticing that the broker has lost its data, by the canary: a message that lies in a queue of its own for ever."""

from dataclasses import dataclass
from datetime import timedelta

import structlog

from janitor.overdue import ask_again
from sda_common import pipeline, tasks
from sda_common.broker.connection import Broker
from sda_common.broker.envelope import Envelope
from sda_common.database.connection import Database

log = structlog.get_logger()

_SEEN = """
    UPDATE broker_watch SET delivered_until = CASE WHEN $2 THEN greatest(delivered_until, $1) ELSE delivered_until END,
        journalled_until = CASE WHEN $3 OR journalled_until IS NULL THEN $1 ELSE journalled_until END
"""
# A dead letter that has been discarded still has its error code, and was never published.
_SEND_AGAIN = f"""
    WITH sent_again AS (
        UPDATE tasks SET {tasks.REOPEN}, due_at = created_at, reason = 'the broker has lost its data' FROM broker_watch
        WHERE status = 'done' AND error_code IS NULL AND ended_at > least(delivered_until, journalled_until)
        AND (kind = ANY($1) AND ended_at > delivered_until OR kind = $2)
        RETURNING 1
    )
    SELECT count(*) FROM sent_again
"""
# A broker whose canary has never been seen is a new one, and has lost nothing of Central EGA's.
_LOST = "UPDATE broker_watch SET lost_since = journalled_until WHERE lost_since IS NULL RETURNING lost_since"
_NOT_LOST_AFTER_ALL = "UPDATE broker_watch SET lost_since = NULL"


@dataclass(frozen=True)
class Canary:
    database: Database
    broker: Broker
    margin: timedelta
    """How long a message may be on its way out of a queue that looks empty."""

    async def recover_broker(self) -> int:
        """Send everything again that the broker may have held, if it has lost its data.

        Only the link's two queues hold anything that is not in the database. A message there counts as delivered once
        its queue has been seen empty, by a broker that still has the canary.
        """
        before = await self.database.fetchval("SELECT now() - $1::interval", self.margin)
        # The canary is looked at last, so that a queue that a loss has emptied is never taken for delivered.
        found = await self.broker.look_at([pipeline.TO_CENTRAL, pipeline.FROM_CENTRAL, pipeline.CANARY])
        if not found[pipeline.CANARY].waiting:
            return await self._recover()
        emptied = [not found[queue].waiting for queue in (pipeline.TO_CENTRAL, pipeline.FROM_CENTRAL)]
        await self.database.execute(_SEEN, before, *emptied)
        return 0

    async def _recover(self) -> int:
        lost_since = await self.database.fetchval(_LOST)
        count: int = await self.database.fetchval(
            _SEND_AGAIN, pipeline.kinds_in(pipeline.TO_CENTRAL), pipeline.PARKED.name
        )
        count += await ask_again(self.database, timedelta())  # their answers may have been on the way
        await self.broker.publish(Envelope(pipeline.CANARY, b"{}", None))
        if lost_since:
            # A queue that is still starting up also looks empty. Then the old canary shows beside the new one.
            if (await self.broker.look_at([pipeline.CANARY]))[pipeline.CANARY].waiting > 1:
                await self.database.execute(_NOT_LOST_AFTER_ALL)
            else:
                log.error("the broker has lost its data", central_ega_may_have_to_resend_since=lost_since)
        return count
