"""The operator of a chaos run, who moves the archive and erases files while the faults go on."""

import asyncio
from contextlib import suppress

_OLDEST = "SELECT inbox_path FROM files WHERE state = 'ready' ORDER BY state_since LIMIT 100"


class Operator:
    def __init__(self, rig, traffic):
        self._rig, self._traffic, self._commands = rig, traffic, []

    async def begin_a_move(self):
        """Returns once the archive is closed."""
        self._start("storage", "move", "--from", "archive", "--to", "archive-2")
        while not await self._rig.database.fetchval("SELECT moving_to FROM storages WHERE name = 'archive'"):
            await asyncio.sleep(0.2)

    async def begin_an_erasure(self):
        """Of a file that is in a dataset and one that is not, as far as such are ready."""
        ready = {path for (path,) in await self._rig.database.fetch(_OLDEST)}
        finished = [each for each in self._traffic.uploads if each.key in ready and each.received("completed")]
        chosen = list({self._traffic.is_mapped(upload): upload for upload in reversed(finished)}.values())
        if chosen:
            self._traffic.forget(chosen)
            self._start("files", "erase", *(upload.accession_id for upload in chosen), "--reason", "chaos", "--yes")
        return bool(chosen)

    async def until_done(self):
        await asyncio.gather(*self._commands)

    def _start(self, *command):
        self._commands.append(asyncio.create_task(self._insist(command)))

    async def _insist(self, command):
        """A command fails when a fault hits PostgreSQL, and is then run again."""
        while True:
            with suppress(TimeoutError):
                if (result := await self._rig.sda(*command)).status == 0:
                    return
                print(f"sda {command[0]} {command[1]} exited with {result.status}: {result.err.strip()[-200:]}")
            await asyncio.sleep(2)
