"""Uploads, removals and Central EGA's messages in any order, with the node's own messages in any order and twice.

The real handlers run on a real database and real folders. Here the test picks which outbox row is delivered next,
which is what a broker and several replicas leave to chance.
"""

import asyncio
import hashlib
import json
import shutil
from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from finalize.finalizing import Finalizer
from ingest.archiving import Archiver
from ingest.discard import Discarder
from ingest.handlers import Handlers
from ingest.orders import Orders
from ingest.repair import Repairer
from interceptor.routing import Interceptor
from sda.local.central import accession_id_of
from sda.provisioning.database import migrate
from sda.provisioning.storage import replace
from sda_common.crypt4gh.keys import Keyring, id_of
from sda_common.database.claims import Claims
from sda_common.database.connection import Database, DatabaseSettings
from sda_common.database.keys import PublishedKeys
from sda_common.errors import Obsolete, Postponed, Refusal
from sda_common.messaging import messages
from sda_common.messaging.envelope import Envelope
from sda_common.preservation.storages import Storages
from sda_common.storage.layout import InboxLayout, file_id_of
from tests.harness import uploads
from tests.harness.journey import read, stream
from tests.harness.uploads import checksums
from verify.inspecting import Inspectors, InspectSettings
from verify.proving import Prover
from verify.verifying import Verifier

PRIVATE, PUBLIC = uploads.key_pair()
GOOD = {uploads.encrypt(text, PUBLIC): text for text in (b"one", b"one", b"two")}
CONTENTS = [*GOOD, b"not encrypted", uploads.flip(uploads.encrypt(b"damaged", PUBLIC), -1)]
BY_SHA256 = {hashlib.sha256(content).hexdigest(): content for content in CONTENTS}

paths, contents = st.sampled_from("aab"), st.integers(0, len(CONTENTS) - 1)


async def prepared(database, folder):
    environment = {f"SDA_{name.upper()}_LOCATION": str(folder / name) for name in ("inbox", "archive")}
    storages = Storages(database, environment)
    for name in ("inbox", "archive"):
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
        await replace(database, environment, name, "test")
        await storages.open(name)
    return storages


def handlers_of(database, storages):
    claims, keyring = Claims(database, "test", timedelta(minutes=1)), Keyring([PRIVATE])
    keys = PublishedKeys(database, [id_of(PUBLIC)], publishing=True)
    archiver = Archiver(claims, storages, keyring, keys)
    ingest = Handlers(database, Orders(database, storages["inbox"]), archiver, Repairer(claims, storages))
    return {
        "ingest": (messages.Ingest, ingest.ingest),
        "cancel": (messages.Cancel, ingest.cancel),
        "discard": (messages.Discard, Discarder(claims, storages).discard),
        "archived": (
            messages.Archived,
            Verifier(claims, Prover(storages, keyring, keys), Inspectors(InspectSettings())).verify,
        ),
        "accession": (messages.Accession, Finalizer(database, InboxLayout()).finalize),
    }


class Node(RuleBasedStateMachine):
    def __init__(self, loop, database, folder):
        super().__init__()
        self.wait = lambda work: asyncio.run_coroutine_threadsafe(work, loop).result()
        self.database, self.user = database, uuid4().hex
        storages = self.wait(prepared(database, folder))
        self.inbox, self.archive = storages["inbox"], storages["archive"]
        self.handlers = handlers_of(database, storages)
        self.in_inbox, self.orders, self.answers, self.in_flight, self.position = {}, [], [], [], 0
        self.wait(database.execute("DELETE FROM outbox"))
        for path in "ab":
            self.upload(path, 0)

    @rule(path=paths, content=contents)
    def upload(self, path, content):
        self.in_inbox[path] = CONTENTS[content]
        self.inbox.write(f"{self.user}/{path}", len(CONTENTS[content]), stream(CONTENTS[content]))

    @rule(path=st.just("b"))
    def remove(self, path):
        self.inbox.delete(f"{self.user}/{path}")

    @rule(kind=st.sampled_from(["ingest", "ingest", "cancel"]), path=paths, with_checksum=st.booleans())
    def order(self, kind, path, with_checksum):
        announced = checksums(self.in_inbox[path], ["sha256"]) if with_checksum else None
        correlation_id = self.from_central(kind, path, encrypted_checksums=announced)
        self.orders.append((kind, path, announced, correlation_id))

    @rule(path=paths, text=st.sampled_from([b"one", b"two", b"neither"]), id_of=st.sampled_from([b"one", b"two", None]))
    def accession(self, path, text, id_of):
        self.from_central(
            "accession", path, accession_id=self.id_of(id_of or text), decrypted_checksums=checksums(text)
        )

    @precondition(lambda self: self.in_flight)
    @rule(picks=st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=1, max_size=5))
    def deliver(self, picks):
        for index, twice in picks:
            if self.in_flight:
                envelope = self.in_flight[index % len(self.in_flight)]
                if self.handle(envelope) and not twice:
                    self.in_flight.remove(envelope)

    def teardown(self):
        for _ in range(10):
            for envelope in self.in_flight.copy():
                if self.handle(envelope):
                    self.in_flight.remove(envelope)
        assert {envelope.routing_key for envelope in self.in_flight} <= {"accession"}  # held for a file that never came

        files = self.wait(self.database.fetch("SELECT * FROM files WHERE username = $1", self.user))
        self.check_that_every_trigger_is_answered_or_cancelled(files)
        self.check_that_only_proven_bytes_have_an_accession(files)
        kept = [file for file in files if file["state"] == "verified" or file["accession_id"]]
        assert {file["state"] for file in files} <= {"verified", "ready", "rejected", "cancelled"}
        assert sorted((file_id_of(each.key), read(self.archive, each.key)) for each in self.archive.scan().entries) == (
            sorted((file["id"], BY_SHA256[file["encrypted_sha256"]][124:]) for file in kept)
        )

    def check_that_every_trigger_is_answered_or_cancelled(self, files):
        query = "SELECT correlation_id, file_id FROM journal WHERE inbox_path LIKE $1 || '/%'"
        file_of, states = dict(self.wait(self.database.fetch(query, self.user))), {f["id"]: f["state"] for f in files}
        for number, (kind, path, announced, correlation_id) in enumerate(self.orders):
            if kind == "ingest":
                later = [(k, sums) for k, p, sums, _ in self.orders[number + 1 :] if p == path]
                cancelled = states[file_of[correlation_id]] == "cancelled"
                assert cancelled or any(answered == correlation_id for answered, _, _ in self.answers)
                if not any(k == "cancel" for k, _ in later):
                    assert not cancelled
                elif later[0] in (("cancel", announced), ("cancel", None)):
                    assert cancelled

    def check_that_only_proven_bytes_have_an_accession(self, files):
        content_of = {}
        for _, key, body in self.answers:
            if key == "files.verified":
                assert body["decrypted_checksums"] == checksums(
                    GOOD[BY_SHA256[body["encrypted_checksums"][0]["value"]]]
                )
            if key == "files.completed":
                sha256 = body["decrypted_checksums"][0]["value"]
                assert content_of.setdefault(body["accession_id"], sha256) == sha256
        for file in files:
            if file["accession_id"]:
                plaintext = GOOD[BY_SHA256[file["encrypted_sha256"]]]
                assert content_of[file["accession_id"]] == hashlib.sha256(plaintext).hexdigest()
                assert (file["filepath"], file["accession_id"], checksums(plaintext)) in self.accessions()

    def accessions(self):
        query = "SELECT body FROM journal WHERE type = 'accession' AND inbox_path LIKE $1 || '/%'"
        sent = [json.loads(row["body"]) for row in self.wait(self.database.fetch(query, self.user))]
        return [(body["filepath"], body["accession_id"], body["decrypted_checksums"]) for body in sent]

    def id_of(self, text):
        return accession_id_of(hashlib.sha256(self.user.encode() + text).hexdigest())

    def from_central(self, kind, path, **fields):
        body = json.dumps({"type": kind, "user": self.user, "filepath": path, **fields}).encode()
        envelope = Envelope(uuid4(), "from_cega", body, str(uuid4()))
        self.wait(Interceptor(self.database, None, InboxLayout()).intercept([envelope]))
        self.collect()
        return envelope.correlation_id

    def handle(self, envelope):
        """Whether the message is finished with."""
        kind, handler = self.handlers[envelope.routing_key]
        try:
            with suppress(Obsolete, Refusal):
                self.wait(handler(kind.model_validate_json(envelope.body), envelope))
        except Postponed:
            return False
        finally:
            self.collect()
        self.wait(self.database.execute("UPDATE outbox SET status = 'handled' WHERE id = $1", envelope.id))
        return True

    def collect(self):
        query = "SELECT position, id, routing_key, body, correlation_id, journal_id FROM outbox WHERE position > $1"
        for position, *fields in sorted(map(tuple, self.wait(self.database.fetch(query, self.position)))):
            self.position = position
            if (envelope := Envelope(*fields)).routing_key in self.handlers:
                self.in_flight.append(envelope)
            else:
                self.answers.append((envelope.correlation_id, envelope.routing_key, json.loads(envelope.body)))


async def test_the_promises_hold_in_any_order(posix, tmp_path):
    await posix.database.execute("CREATE DATABASE any_order")
    url = posix.node.postgres.url(database="any_order")
    database = Database(DatabaseSettings.load(environment={"SDA_DATABASE_URL": url}), "test", patient=False)
    await migrate(database)
    loop, effort = asyncio.get_running_loop(), settings(max_examples=50, stateful_step_count=25)
    try:
        await asyncio.to_thread(run_state_machine_as_test, lambda: Node(loop, database, tmp_path), settings=effort)
    finally:
        await database.close()
