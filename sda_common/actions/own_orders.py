"""Central EGA's part on a standalone node. An order is checked against the node's records, and then journalled."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from sda_common import tasks
from sda_common.central.messages import MAX_ID_LENGTH
from sda_common.database.connection import Database
from sda_common.database.statements import Changes
from sda_common.errors import SdaError
from sda_common.standalone import StandaloneSettings
from sda_common.storage.layout import InboxLayout
from sda_common.tasks import Due

_SECONDS_TO_WAIT = 5
_MOST_AWAITED = 1000

_IS_OPEN = "SELECT true FROM tasks WHERE id = ANY($1) AND status = 'open' LIMIT 1"
PENDING_ACCESSIONS = """
    SELECT inbox_path, message ->> 'accession_id' AS accession_id,
        message -> 'decrypted_checksums' -> 0 ->> 'value' AS decrypted_sha256
    FROM tasks, CAST(convert_from(body, 'UTF8') AS json) AS message WHERE status = 'open' AND kind = 'accession'
"""
"""SQL for the IDs that have been given and that finalize has yet to record."""


@dataclass(frozen=True)
class Orders:
    """What one operator needs to give orders."""

    database: Database
    layout: InboxLayout
    settings: StandaloneSettings
    actor: str
    publish: Callable[[Sequence[Due]], Awaitable[None]]

    async def see_through(self, entered: Changes) -> None:
        """Tell the daemons, and wait a moment for them. So a script usually finds its order carried out."""
        due = tasks.due_after(entered)
        await self.publish(due)
        deadline, task_ids = asyncio.get_running_loop().time() + _SECONDS_TO_WAIT, [each.task_id for each in due]
        while await self.database.fetchval(_IS_OPEN, task_ids[-_MOST_AWAITED:]):
            if asyncio.get_running_loop().time() > deadline:
                return
            await asyncio.sleep(0.02)


def require_valid_id(text: str) -> None:
    """An ID is a part of the dashboard's addresses, where `..` would mean the page above."""
    if not (2 <= len(text) <= MAX_ID_LENGTH and text.isprintable() and text.strip(".")) or " " in text:
        rule = f"has 2 to {MAX_ID_LENGTH} characters, has no spaces and is not all dots"
        raise SdaError(f"'{text[:MAX_ID_LENGTH]}' cannot be an ID, which {rule}.")
