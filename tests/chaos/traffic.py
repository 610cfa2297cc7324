"""The uploaders and Central EGA of a chaos run. Neither sends anything again because an answer is late."""

import asyncio

from sda_common.errors import Outage
from tests.harness.journey import Upload
from tests.harness.uploads import encrypt, flip, key_pair


class Traffic:
    def __init__(self, rig, random, count, bursts):
        self.uploads, self.reasons, self.datasets = [], {}, {}
        """`uploads` has those that have been sent, apart from the `erased`."""
        self.erased, self._sent, self._mapped = [], 0, set()
        self._rig, self._random, self._planned = rig, random, []
        self._ends = [(number + 1) * count // bursts for number in range(bursts)]
        self._by_name, self._answered = {}, set()
        # All files are held in memory, so a run of over 1,000 has no more large ones than a run of 1,000.
        self._share_of_large = min(1, 1000 / count)
        for number in range(count):
            self._plan(f"user{number % 7}@example.org", f"run{number % 11}/{number}.c4gh")
        rig.central.listeners.append(self._answer)

    async def send_burst(self, tasks):
        end = self._ends.pop(0)
        burst, self._sent = self._planned[self._sent : end], end
        self.uploads += burst
        self._rig.central.spawn(self._map(f"EGAD{end:011}", [upload for upload in burst if upload.plaintext]))
        await asyncio.wait([tasks.create_task(self._upload(upload)) for upload in burst], timeout=3)

    async def send_everything_again(self):
        """As the helpdesk does when a node has lost its journal."""
        self._answered.clear()
        for upload in self.uploads:
            self._send_once(upload, "ingest")
        for dataset, members in self.datasets.items():
            await self._rig.central.order("mapping", dataset, members)
            await self._rig.central.order("release", dataset)

    def is_mapped(self, upload):
        return upload.key in self._mapped

    def forget(self, erased):
        """Central EGA's lists of the datasets go on naming them."""
        self.erased += erased
        self.uploads = [upload for upload in self.uploads if not any(upload is each for each in erased)]

    async def _map(self, dataset, good):
        """Before the files are ready, and then once more with a longer list. The last file stays out of both."""
        self.datasets[dataset] = good[:-1]
        self._mapped.update(upload.key for upload in good[:-1])
        await self._rig.central.order("mapping", dataset, good[: len(good) // 2])
        await self._rig.central.order("release", dataset)
        await self._rig.central.order("mapping", dataset, good[:-1])

    def _plan(self, user, filepath):
        random = self._random
        [limit] = random.choices(
            [2**10, 2**18, 2**22, 2**26], [50, 35, 12 * self._share_of_large, 3 * self._share_of_large]
        )
        plaintext = random.randbytes(random.randrange(limit // 2, limit))
        content = encrypt(plaintext, self._rig.public_key)
        spoiled = {
            0: ("not a Crypt4GH file", lambda: plaintext),
            1: ("not encrypted for this node", lambda: encrypt(plaintext, key_pair()[1])),
            2: ("segment is damaged", lambda: flip(content, -20)),
        }
        if reason_and_content := spoiled.get(random.randrange(30)):
            self.reasons[filepath], content, plaintext = reason_and_content[0], reason_and_content[1](), None
        self._planned.append(upload := Upload(self._rig, user, filepath, content, plaintext))
        self._by_name[user, filepath] = upload, random.random() < 0.05, random.random() < 0.5

    async def _upload(self, upload):
        while True:
            try:
                await upload.put()
                break
            except Outage:
                await asyncio.sleep(0.5)
        if self._by_name[upload.user, upload.filepath][2]:  # half of the files do not wait for their announcement
            self._send_once(upload, "ingest")

    def _answer(self, message):
        upload = self._by_name[message["user"], message["filepath"]][0]
        if kind := {"files.inbox": "ingest", "files.verified": "accession"}.get(message.key):
            self._send_once(upload, kind)

    def _send_once(self, upload, kind):
        """Or for one file in twenty, twice at once."""
        if (upload.key, kind) not in self._answered:
            self._answered.add((upload.key, kind))
            for _ in range(1 + self._by_name[upload.user, upload.filepath][1]):
                self._rig.central.spawn(upload.send(kind))
