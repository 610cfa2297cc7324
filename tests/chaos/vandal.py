"""The faults of a chaos run."""

import asyncio
import signal
from collections import Counter
from contextlib import closing
from functools import partial
from uuid import uuid4

from sda_common.concurrency import in_thread
from sda_common.errors import Outage
from sda_common.pipeline import DAEMONS
from sda_common.storage import load_storage
from sda_common.storage.base import Missing
from sda_common.storage.names import prefix_of
from tests.harness.journey import read, stream
from tests.harness.uploads import flip

ROUND = (
    *("daemon", "freeze", "postgres", "damage", "daemon", "wrong storage", "minio"),
    *("daemon", "damage", "rabbitmq", "freeze", "daemon", "wrong storage", "postgres", "minio"),
)
BUSIEST = ("ingest", "verify", "interceptor")
WORKERS_ON_FILES = ("ingest", "verify", "finalize", "mapper", "janitor")
SECONDS_FROZEN = 35  # a lease has 20
HARMS = (lambda body: flip(body, 20), lambda body: body[:-1], lambda body: None)

# The newest files come first, since their uploads are about to be removed. A copy that is being moved is left
# alone, since the harm could write it again after the node has deleted it.
_COPIES = """
    SELECT file_id, storage, key FROM copies JOIN files ON id = file_id
    WHERE condition = 'good' AND NOT unwanted AND state = 'ready' AND file_id <> ALL($1)
    AND storage IN (SELECT name FROM storages WHERE moving_to IS NULL)
    ORDER BY state_since DESC LIMIT 16
"""
_HOLDERS = "SELECT DISTINCT substring(worker FROM '[0-9]+$') FROM tasks WHERE lease IS NOT NULL AND file_id IS NOT NULL"


async def patiently(call, *arguments):
    """The vandal's own work on a storage outlasts the faults that it has caused."""
    while True:
        try:
            return await in_thread(call, *arguments)
        except Outage:
            await asyncio.sleep(0.3)


class Vandal:
    def __init__(self, rig):
        self.done = Counter()
        self.damaged = set()
        """The files of which one copy has been harmed. The other is left alone, or nothing could save them."""
        self.wrong_storages = []
        """The name and settings of each, which must hold their one stray file and nothing else in the end."""
        self._rig = rig

    async def strike(self, random, number, tasks):
        await asyncio.sleep(random.uniform(0, 0.8))
        kind = ROUND[number % len(ROUND)]
        self.done[kind] += 1
        if kind == "freeze":
            tasks.create_task(self._freeze(await self._a_busy_worker(random)))
        elif kind == "damage":
            await self._damage(random)
        elif kind == "wrong storage":
            await self._swap_storage(random)
        else:
            await self._stop(random, kind)

    async def _stop(self, random, kind):
        """Mostly with SIGKILL. The supervisor starts the process again."""
        supervisor = self._rig.supervisor
        name = random.choice(DAEMONS + BUSIEST) + random.choice(["", "-2"]) if kind == "daemon" else kind
        supervisor.send(name, signal.SIGKILL if random.random() < 0.75 else supervisor.programs[name].stop_signal)
        await asyncio.sleep(random.uniform(0.5, 2))
        if kind == "rabbitmq":  # or most later faults would hit an idle node
            await self._rig.central.broker.wait_until_up()

    async def _a_busy_worker(self, random):
        """One that holds a lease, if any does within a few seconds."""
        names = [daemon + suffix for daemon in WORKERS_ON_FILES for suffix in ("", "-2")]
        for _ in range(100):
            holders = {process for (process,) in await self._rig.database.fetch(_HOLDERS)}
            if busy := [name for name in names if (self._rig.node.path / "pids" / name).read_text().strip() in holders]:
                return random.choice(busy)
            await asyncio.sleep(0.03)
        return random.choice(names)

    async def _freeze(self, name):
        self._rig.supervisor.send(name, signal.SIGSTOP)
        await asyncio.sleep(SECONDS_FROZEN)
        self._rig.supervisor.send(name, signal.SIGCONT)

    async def _damage(self, random):
        found = await self._rig.database.fetch(_COPIES, self.damaged)
        for file_id, name, key in random.sample(found, min(len(found), 6)):
            if file_id not in self.damaged:
                self.damaged.add(file_id)
                await patiently(_harm, self._rig.storage(name), key, random.choice(HARMS))

    async def _swap_storage(self, random):
        """A further replica is started on a wrong archive. Meanwhile a storage is swapped under all the others."""
        rig = self._rig
        settings = await self._make_wrong_storage("archive", random)
        replica = f"{random.choice(WORKERS_ON_FILES)}-3"
        await rig.supervisor.start(replica, rig.node.daemon(replica, **settings))

        name = random.choice(["inbox", "archive", "archive-2", "backup", "catalog"])
        if rig.storage(name).location.startswith("s3://"):
            with closing(load_storage(name, rig.node.env)) as bucket:
                ours = await patiently(bucket.read_mark, "identity")
                await patiently(bucket.write_mark, "identity", str(uuid4()))
                await asyncio.sleep(4)
                await patiently(bucket.write_mark, "identity", ours)
        else:
            [wrong] = (await self._make_wrong_storage(name, random)).values()
            place = rig.node.path / name
            volume = place.rename(place.with_suffix(".away"))
            place.symlink_to(wrong)
            await asyncio.sleep(4)
            place.unlink()
            volume.rename(place)
        await rig.supervisor.stop(replica)

    async def _make_wrong_storage(self, name, random):
        """Another node's, or a bare mount point."""
        if self._rig.storage(name).location.startswith("s3://"):
            location = f"s3://{name}/.sda/wrong-{uuid4().hex}"
        else:
            (location := self._rig.node.path / f"wrong-{uuid4().hex}").mkdir()
        settings = {f"{prefix_of(name)}LOCATION": str(location)}
        with closing(load_storage(name, self._rig.node.env | settings)) as storage:
            await patiently(lambda: storage.write("stray", 1, stream(b"x")))
            if random.random() < 0.5:
                await patiently(partial(storage.write_mark, "identity", str(uuid4())))
        self.wrong_storages.append((name, settings))
        return settings


def _harm(storage, key, harm):
    try:
        body = harm(read(storage, key))
    except Missing:  # the fault has come twice, because the first answer was lost
        return
    if body is None:
        storage.delete(key)
    else:
        storage.write(key, len(body), stream(body))
