"""Uploads, removals and Central EGA's messages in any order, with the daemons' workers taking their turns in any order.

The real handlers run on a real database and real folders. The test picks which worker runs next, which is what
several daemons and their replicas leave to chance.
"""

import asyncio
import hashlib
import json
from uuid import uuid4

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from sda.local.central import accession_id_of
from sda_common.storage.layout import file_id_of
from tests.harness import uploads
from tests.harness.journey import read, stream
from tests.harness.uploads import checksums

TEXTS = (b"one", b"one", b"two")

paths, contents = st.sampled_from("aab"), st.integers(0, len(TEXTS) + 1)


class Node(RuleBasedStateMachine):
    def __init__(self, loop, bench):
        super().__init__()
        self.wait = lambda work: asyncio.run_coroutine_threadsafe(work, loop).result()
        self.bench, self.database, self.user = bench, bench.database, uuid4().hex
        self.inbox, self.archive = bench.inbox, bench.archive
        self.good = {uploads.encrypt(text, bench.public_key): text for text in TEXTS}
        self.contents = [*self.good, b"not encrypted", uploads.flip(uploads.encrypt(b"damaged", bench.public_key), -1)]
        self.by_sha256 = {hashlib.sha256(content).hexdigest(): content for content in self.contents}
        self.in_inbox, self.orders = {}, []
        self.wait(self.database.execute("DELETE FROM tasks"))
        self.earlier_bodies = {entry.key for entry in self.archive.scan().entries}
        for path in "ab":
            self.upload(path, 0)

    @rule(path=paths, content=contents)
    def upload(self, path, content):
        self.in_inbox[path] = self.contents[content]
        self.inbox.write(f"{self.user}/{path}", len(self.contents[content]), stream(self.contents[content]))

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

    @rule(picks=st.lists(st.integers(0, 9), min_size=1, max_size=5))
    def run_workers(self, picks):
        workers = self.wait(self.bench.workers("ingest", "verify", "finalize"))
        hurry = "UPDATE tasks SET due_at = now() WHERE status = 'open' AND kind NOT LIKE 'files.%' RETURNING kind"
        for pick in picks:
            pending = {kind for (kind,) in self.wait(self.database.fetch(hurry))}
            if busy := [each for each in workers if each.kind.name in pending and not each.room.is_large]:
                self.wait(self.bench.run(busy[pick % len(busy)]))

    def teardown(self):
        self.wait(self.bench.work("ingest", "verify", "finalize"))
        left = "SELECT kind FROM tasks WHERE status = 'open' AND kind NOT LIKE 'files.%' OR attempts > 0"
        assert {kind for (kind,) in self.wait(self.database.fetch(left))} <= {"accession"}  # for a file that never came
        self.answers = [
            (each.correlation_id, each.key, each.body) for each in self.bench.central.received_for(self.user)
        ]
        files = self.wait(self.database.fetch("SELECT * FROM files WHERE username = $1", self.user))
        self.check_that_every_trigger_is_answered_or_cancelled(files)
        self.check_that_only_proven_bytes_have_an_accession(files)
        kept = [file for file in files if file["state"] == "verified" or file["accession_id"]]
        assert {file["state"] for file in files} <= {"verified", "ready", "rejected", "cancelled"}
        bodies = [each for each in self.archive.scan().entries if each.key not in self.earlier_bodies]
        assert sorted((file_id_of(each.key), read(self.archive, each.key)) for each in bodies) == (
            sorted((file["id"], self.by_sha256[file["encrypted_sha256"]][124:]) for file in kept)
        )

    def check_that_every_trigger_is_answered_or_cancelled(self, files):
        query = "SELECT correlation_id, file_id FROM tasks WHERE kind = 'trigger' AND inbox_path LIKE $1 || '/%'"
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
                    self.good[self.by_sha256[body["encrypted_checksums"][0]["value"]]]
                )
            if key == "files.completed":
                sha256 = body["decrypted_checksums"][0]["value"]
                assert content_of.setdefault(body["accession_id"], sha256) == sha256
        for file in files:
            if file["accession_id"]:
                plaintext = self.good[self.by_sha256[file["encrypted_sha256"]]]
                assert content_of[file["accession_id"]] == hashlib.sha256(plaintext).hexdigest()
                assert (file["filepath"], file["accession_id"], checksums(plaintext)) in self.accessions()

    def accessions(self):
        query = "SELECT body FROM journal WHERE type = 'accession' AND inbox_path LIKE $1 || '/%'"
        sent = [json.loads(row["body"]) for row in self.wait(self.database.fetch(query, self.user))]
        return [(body["filepath"], body["accession_id"], body["decrypted_checksums"]) for body in sent]

    def id_of(self, text):
        return accession_id_of(hashlib.sha256(self.user.encode() + text).hexdigest())

    def from_central(self, kind, path, **fields):
        return self.wait(self.bench.central.send({"type": kind, "user": self.user, "filepath": path, **fields}))


@pytest.mark.slow
async def test_the_promises_hold_in_any_order(workbench):
    loop, effort = asyncio.get_running_loop(), settings(max_examples=40, stateful_step_count=25)
    await asyncio.to_thread(run_state_machine_as_test, lambda: Node(loop, workbench), settings=effort)
