import hashlib
import os
from dataclasses import dataclass

from sda.local.central import accession_id_of
from sda_common.concurrency import in_thread
from sda_common.storage.base import CHUNK_SIZE
from sda_common.storage.layout import body_prefix
from tests.harness.uploads import checksums, encrypt
from tests.harness.waiting import eventually


def stream(*pieces):
    for piece in pieces:
        for at in range(0, len(piece), CHUNK_SIZE):
            yield memoryview(piece)[at : at + CHUNK_SIZE]


def read(storage, key):
    with storage.open(key) as reader:
        return b"".join(map(bytes, reader.chunks()))


@dataclass
class Upload:
    """One file, from the uploader's side and from Central EGA's."""

    rig: object
    user: str
    filepath: str
    content: bytes
    plaintext: bytes | None = None
    orders: int = 0
    """How many ingest and cancel messages have been sent."""

    @property
    def key(self):
        return f"{self.user}/{self.filepath.lstrip('/')}"

    @property
    def accession_id(self):
        return accession_id_of(hashlib.sha256(self.plaintext).hexdigest())

    async def put(self):
        await in_thread(self.rig.inbox.write, self.key, len(self.content), stream(self.content))
        return self

    async def announced(self):
        """Put it, and wait for the inbox to see it. An upload that it sees only after a cancel is a new file."""
        await self.put()
        await self.expect("inbox", encrypted_checksums=checksums(self.content, ["sha256"]))
        return self

    async def send(self, kind, correlation_id=None, **fields):
        """Send Central EGA's message of this kind. A field that is None is left out."""
        if kind == "accession":
            usual = {"accession_id": self.accession_id, "decrypted_checksums": checksums(self.plaintext)}
        else:
            self.orders += 1
            usual = {"encrypted_checksums": checksums(self.content, ["sha256"])}
        message = {"type": kind, "user": self.user, "filepath": self.filepath, **usual, **fields}
        return await self.rig.central.send({k: v for k, v in message.items() if v is not None}, correlation_id)

    def received(self, *kinds, **fields):
        return self.rig.central.received(self.user, self.filepath, *(f"files.{kind}" for kind in kinds), **fields)

    async def expect(self, *kinds, **fields):
        return await self.rig.central.expect(self.user, self.filepath, *(f"files.{kind}" for kind in kinds), **fields)

    async def verified(self):
        await self.send("ingest")
        return await self.expect("verified", decrypted_checksums=checksums(self.plaintext))

    async def completed(self):
        await self.expect("verified", decrypted_checksums=checksums(self.plaintext))
        await self.send("accession")
        return await self.expect("completed", accession_id=self.accession_id)

    async def ready(self):
        await self.send("ingest")
        await self.completed()
        return await self.in_state("ready")

    async def rows(self):
        return await self.rig.database.fetch("SELECT * FROM files WHERE inbox_path = $1 ORDER BY created_at", self.key)

    async def in_state(self, state):
        """The newest row at the path, once it is in the state."""

        async def newest():
            rows = await self.rows()
            return rows and rows[-1]["state"] == state and rows[-1]

        try:
            return await eventually(newest)
        except AssertionError:
            raise AssertionError(f"{self.key} is not {state} after {await self.events()}") from None

    async def being_read(self):
        """The row, once a worker is part of the way through the file."""
        query = """
            SELECT files.* FROM files JOIN tasks ON file_id = files.id
            WHERE files.inbox_path = $1 AND lease IS NOT NULL AND progress > 0
        """
        return (await eventually(lambda: self.rig.database.fetch(query, self.key)))[0]

    async def used_no_attempt(self):
        return "attempt failed" not in await self.events() and not self.received("error")

    async def events(self):
        query = "SELECT event FROM events JOIN files ON files.id = file_id WHERE inbox_path = $1 ORDER BY events.id"
        return [row["event"] for row in await self.rig.database.fetch(query, self.key)]

    async def until_event(self, event):
        async def happened():
            return event in await self.events()

        await eventually(happened)

    async def body_key(self, storage="archive"):
        """Of the newest finished copy for the path, or else of the one that is being written."""
        query = """
            SELECT key FROM copies JOIN files ON id = file_id WHERE inbox_path = $1 AND storage = $2
            ORDER BY unwanted OR condition = 'pending', copies.created_at DESC
        """
        return await eventually(lambda: self.rig.database.fetchval(query, self.key, storage))

    async def body(self, storage="archive"):
        return await in_thread(read, self.rig.storage(storage), await self.body_key(storage))

    async def bodies(self, storage="archive"):
        """The keys that a storage really holds for the files at the path, recorded or not."""
        scan = self.rig.storage(storage).scan
        listings = [await in_thread(scan, body_prefix(row["id"])) for row in await self.rows()]
        return {entry.key for listing in listings for entry in listing.entries}

    async def has_bodies(self, count):
        return len(await self.bodies()) == count

    async def leaves_nothing(self):
        async def nothing():
            prefixes = tuple(body_prefix(row["id"]) for row in await self.rows())
            partials = [each for each in await in_thread(self.rig.archive.partials) if each.key.startswith(prefixes)]
            return not partials and not await self.bodies()

        return await eventually(nothing)

    async def tasks(self, kind, status=None, **columns):
        query = """
            SELECT * FROM tasks WHERE kind = $2
            AND (inbox_path = $1 OR file_id IN (SELECT id FROM files WHERE inbox_path = $1)) ORDER BY position
        """
        rows = [row for row in await self.rig.database.fetch(query, self.key, kind) if status in (None, row["status"])]
        return [row for row in rows if all(row[name] == value for name, value in columns.items())]

    async def postponed(self, kind):
        """The task of this kind, once it has been tried and put off."""

        async def tried():
            return [task for task in await self.tasks(kind, "open", lease=None) if task["reason"]]

        return (await eventually(tried))[0]


class Uploads:
    """For a node or a workbench, which has the storages and the public key."""

    def storage(self, name):
        return self.storages[name]

    def new_upload(self, user, filepath="sample.c4gh", size=1000):
        plaintext = os.urandom(size)
        return Upload(self, user, filepath, encrypt(plaintext, self.public_key), plaintext)

    async def upload(self, user, filepath="sample.c4gh", size=1000):
        return await self.new_upload(user, filepath, size).put()
