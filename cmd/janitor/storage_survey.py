"""Saving the settings and the free space of the archives and backups, for those who cannot see them."""

from contextlib import suppress

from sda_common.concurrency import in_thread
from sda_common.errors import Outage
from sda_common.preservation.storages import Storages, describe_storage
from sda_common.storage.names import WITH_COPIES
from sda_common.storage.settings import settings_of

_NOTE_WHICH_ARE_SET = """
    UPDATE storages SET is_set = NOT is_set WHERE role IN ('archive', 'backup') AND is_set <> (name = ANY($1))
"""
_RETIRE_OTHERS = """
    UPDATE storages SET location = NULL WHERE role IN ('archive', 'backup') AND name <> ALL($1) AND location IS NOT NULL
    AND (SELECT coalesce(sum(copies), 0) FROM copy_tallies WHERE storage = name AND part = 'kept') = 0
"""


async def describe_storages(storages: Storages) -> int:
    """A storage that is away keeps what was last saved. One that is empty and no longer set counts as retired."""
    names = storages.of_role(*WITH_COPIES)
    for name in names:
        with suppress(Outage):
            free = await in_thread(storages.reach(name).room)
            await describe_storage(storages.database, name, settings_of(name, storages.environment), free)
    await storages.database.execute(_NOTE_WHICH_ARE_SET, names)
    await storages.database.execute(_RETIRE_OTHERS, names)
    return 0
