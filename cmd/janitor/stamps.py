"""Stamping an archive whenever files have moved, so that a database which is restored can be told to be older."""

from sda_common.preservation.storages import Storages

_LAST_EVENT = "SELECT max(id) FROM events"


class Stamper:
    def __init__(self, storages: Storages, name: str) -> None:
        self._name = name
        self._storages = storages
        self._stamped_event: int | None = None

    async def stamp_if_changed(self) -> int:
        last_event = await self._storages.database.fetchval(_LAST_EVENT)
        if last_event != self._stamped_event:
            await self._storages.stamp(self._name)
            self._stamped_event = last_event
        return 0
