import json

import aio_pika
import pamqp.encode
import pytest

from interceptor.validation import read
from sda_common.central.confidential import redact
from sda_common.storage.layout import InboxLayout
from tests.harness.waiting import eventually

SHA = {"type": "sha256", "value": "a" * 64}


async def parked(rig, correlation_id):
    query = "SELECT * FROM tasks WHERE correlation_id = $1 AND status = 'dead'"
    return (await eventually(lambda: rig.database.fetch(query, correlation_id)))[0]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "not JSON"),
        (b'{"type": "ingest", ', "not JSON"),
        (b"\xff\x00\xfe", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b'{"n": ' + b"9" * 5000 + b"}", "not JSON"),
        (b"[1]", "not a JSON object"),
        (b'{"type": ["ingest"]}', "type is missing or unknown"),
        (b'{"type": "ingest", "user": 7, "filepath": "a"}', "user: Input should be a valid string"),
        (b'{"type": "ingest", "user": "a"}', "filepath: Field required"),
        (b'{"type": "ingest", "user": "a", "filepath": "\\ud800"}', "filepath: "),
        (b'{"type": "mapping", "dataset_id": "EGAD00000000001"}', "needs accession_ids"),
        (b'{"type": "mapping", "dataset_id": "EGAD1", "accession_ids": []}', "dataset_id: "),
    ],
    ids=range(12),
)
async def test_an_unreadable_message_is_parked(posix, body, reason):
    correlation_id = await posix.central.send(body)
    letter = await parked(posix, correlation_id)
    assert letter["error_code"] == "invalid_message"
    assert reason in letter["reason"]
    query = "SELECT count(*) FROM tasks WHERE correlation_id = $1"
    assert await posix.database.fetchval(query, correlation_id) == 1


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"type": "digest"}, "type is missing or unknown"),
        ({"filepath": "a\0b"}, "NUL"),
        ({"filepath": "é" * 513}, "limit of 1,024 bytes"),
        ({"filepath": "../other/a"}, "inside the user's inbox folder"),
        ({"encrypted_checksums": "abc"}, "encrypted_checksums"),
        ({"encrypted_checksums": {"sha256": "a" * 64}}, "must be a list"),
        ({"encrypted_checksums": [{"type": "sha256", "value": "abc"}]}, "encrypted_checksums.sha256"),
        ({"encrypted_checksums": [SHA, SHA | {"value": "b" * 64}]}, "two different checksums"),
        ({"type": "accession", "accession_id": "EGAF1", "decrypted_checksums": [SHA]}, "accession_id"),
        ({"type": "accession", "accession_id": "EGAF00000000001", "decrypted_checksums": []}, "needs a SHA-256"),
    ],
)
async def test_an_invalid_message_that_names_an_upload_is_parked_and_answered(posix, user, fields, reason):
    message = {"type": "ingest", "user": user, "filepath": "a"} | fields
    correlation_id = await posix.central.send(message)
    error = await posix.central.expect(user, message["filepath"], "files.error")
    assert error.correlation_id == correlation_id
    assert reason in error["reason"]
    assert reason in (await parked(posix, correlation_id))["reason"]


def test_a_message_over_the_limit_is_not_parsed():
    assert "limit of 16 MiB" in read(b" " * 2**24 + b"{}", InboxLayout()).complaint


async def test_properties_that_are_not_utf_8_do_not_block_the_queue(posix, user, monkeypatch):
    def short_string(text):
        raw = text.encode().replace(b"#BAD#", b"\xff\x00")
        return bytes([len(raw)]) + raw

    monkeypatch.setattr(pamqp.encode, "short_string", short_string)
    monkeypatch.setitem(pamqp.encode.METHODS, "shortstr", short_string)
    upload = await posix.upload(user)
    body = json.dumps({"type": "ingest", "user": user, "filepath": upload.filepath}).encode()
    await posix.central.send_amqp(aio_pika.Message(body, correlation_id="#BAD#" * 50, headers={"#BAD#": 1}))
    assert (
        await upload.expect("verified")
    ).correlation_id == "\ufffd\\x00" * 36 + "\ufffd"  # 36 times 7 bytes, and 3 more


async def test_a_stray_message_in_an_inner_queue_is_dropped(posix, user):
    async with posix.channel() as channel:
        for body in (b"{}", b"\xff", b'{"kind": [], "large": {}}'):
            await channel.default_exchange.publish(aio_pika.Message(body), "archived")
    await (await posix.upload(user)).ready()


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ({"type": "ingest", "user": "a", "secret": "x"}, {"type": "ingest", "user": "a"}),
        ({"type": "ingest", "user": {"secret": "x"}}, {"type": "ingest", "user": {"not kept": True}}),
        (
            {"type": "cancel", "encrypted_checksums": [SHA | {"secret": "x"}]},
            {"type": "cancel", "encrypted_checksums": [SHA]},
        ),
        (
            {"type": "mapping", "accession_ids": ["a", {"secret": "x"}]},
            {"type": "mapping", "accession_ids": {"not kept": True}},
        ),
        ({"type": "a newer one", "user": "a"}, None),
        ({"secret": "x"}, None),
    ],
)
def test_only_known_fields_of_known_types_are_kept(message, kept):
    assert json.loads(redact(json.dumps(message).encode()) or "null") == kept


@pytest.mark.parametrize("etag", [f"{'a' * 32}-3", f'"{"A" * 32}-12"'])
async def test_a_multipart_etag_is_no_checksum(posix, user, etag):
    upload = await posix.upload(user)
    await upload.send("ingest", encrypted_checksums=[{"type": "md5", "value": etag}])
    await upload.expect("verified")


async def test_a_message_that_fails_is_logged_and_parked_and_its_batch_goes_on(posix, user):
    trap = f"ALTER TABLE journal ADD CONSTRAINT trap CHECK (inbox_path <> '{user}/1') NOT VALID"
    await posix.database.execute(trap)
    try:
        with posix.frozen("interceptor"):
            sent = [await posix.central.send({"type": "cancel", "user": user, "filepath": name}) for name in "012"]
        letter = await parked(posix, sent[1])
        await eventually(lambda: posix.database.fetch("SELECT FROM journal WHERE correlation_id = $1", sent[2]))
    finally:
        await posix.database.execute("ALTER TABLE journal DROP CONSTRAINT trap")
    assert (letter["error_code"], json.loads(letter["body"])["filepath"]) == ("attempts_exhausted", "1")
    assert "a batch failed" in posix.supervisor.log_of("interceptor").read_text()
