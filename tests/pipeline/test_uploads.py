import asyncio
import os
from unicodedata import normalize
from uuid import UUID

import pytest

from sda_common.concurrency import in_thread
from tests.harness.journey import Upload, read, stream
from tests.harness.uploads import cases, checksums
from tests.harness.waiting import eventually
from tests.inbox.test_watching import caught_up, changes


async def test_every_kind_of_upload_gets_the_right_answer(either, user):
    async def follow(name, case):
        upload = await Upload(either, user, name, case.content, case.plaintext).put()
        announced = await upload.expect("inbox", operation="upload")
        assert announced["filesize"] == len(case.content)
        assert announced["encrypted_checksums"] == checksums(case.content, ["sha256"])

        await upload.send("ingest", encrypted_checksums=checksums(case.meant or case.content, ["sha256"]))
        answer = await upload.expect("verified", "error")
        if case.reason:
            assert case.reason in answer["reason"], name
            assert case.reason in (await upload.in_state("rejected"))["reason"]
            assert await upload.leaves_nothing()
        else:
            assert answer.body.get("decrypted_checksums") == checksums(case.plaintext), name
            assert (await upload.completed())["decrypted_checksums"] == checksums(case.plaintext)
        assert len(await upload.rows()) == 1

    await asyncio.gather(*(follow(name, case) for name, case in cases(either.public_key).items()))


async def test_the_archive_holds_the_body_and_the_database_the_header(either, user):
    upload = await either.upload(user, size=200_000)
    row = await upload.ready()

    header = await either.database.fetchval("SELECT header FROM headers WHERE file_id = $1", row["id"])
    body = await upload.body()
    assert len(header) == 124
    assert header + body == upload.content
    assert row["body_sha256"] == checksums(body)[0]["value"]
    assert read(either.inbox, upload.key) == upload.content


async def test_answers_have_the_fields_and_properties_of_the_protocol(posix, user):
    upload = await posix.upload(user, "/run 7/a.c4gh")
    names = {"user": user, "filepath": "/run 7/a.c4gh"}
    announced = await posix.central.expect(user, "run 7/a.c4gh", "files.inbox")
    trigger = await upload.send("ingest")
    verified = await upload.expect("verified")
    accession = await upload.send("accession")
    completed = await upload.expect("completed")

    encrypted, decrypted = checksums(upload.content, ["sha256"]), checksums(upload.plaintext)
    assert announced.body == {
        "operation": "upload",
        "user": user,
        "filepath": "run 7/a.c4gh",
        "filesize": len(upload.content),
        "file_last_modified": int(os.stat(posix.node.path / "inbox" / upload.key).st_mtime),
        "encrypted_checksums": encrypted,
    }
    assert verified.body == names | {"encrypted_checksums": encrypted, "decrypted_checksums": decrypted}
    assert completed.body == names | {"accession_id": upload.accession_id, "decrypted_checksums": decrypted}
    assert (verified.correlation_id, completed.correlation_id) == (trigger, accession)
    assert UUID(announced.correlation_id)
    for message in (announced, verified, completed):
        assert (message.amqp.content_type, message.amqp.delivery_mode) == ("application/json", 2)
    assert await upload.events() == ["uploaded", "submitted", "archived", "verified", "backed up", "ready"]


async def test_an_s3_inbox_goes_with_a_posix_archive(s3, user, tmp_path):
    archive = s3.with_identity_of("archive", tmp_path) | {
        f"SDA_ARCHIVE_TLS_{part}": "" for part in ("CA", "CERT", "KEY")
    }
    async with s3.changed("ingest", "verify", "finalize", **archive):
        upload = await s3.upload(user, size=20 * 2**20)
        await upload.ready()
    assert upload.content.endswith((tmp_path / await upload.body_key()).read_bytes())


async def test_a_posix_inbox_goes_with_an_s3_archive(s3, user, tmp_path):
    upload = s3.new_upload(user, size=20 * 2**20)
    (tmp_path / user).mkdir()
    (tmp_path / upload.key).write_bytes(upload.content)
    inbox = s3.with_identity_of("inbox", tmp_path) | {f"SDA_INBOX_TLS_{part}": "" for part in ("CA", "CERT", "KEY")}
    async with s3.changed("ingest", **inbox):
        await upload.ready()
    assert upload.content.endswith(await upload.body())


@pytest.mark.parametrize(("stored", "sent"), [("NFD", "NFC"), ("NFC", "NFD"), ("NFD", "NFD")])
async def test_an_accented_name_is_found_however_another_server_and_central_ega_spell_it(
    either, user, dataset, stored, sent
):
    upload = either.new_upload(user, normalize(sent, "Malmö/Åsa.c4gh"))
    key = f"{user}/{normalize(stored, upload.filepath)}"
    await in_thread(either.inbox.storage.write, key, len(upload.content), stream(upload.content))

    await upload.send("ingest")
    await upload.expect("verified")
    await upload.send("accession")
    await upload.expect("completed")
    await either.central.order("mapping", dataset, [upload])

    await eventually(lambda: not either.inbox.storage.exists(key))
    await caught_up(either)
    assert [operation for operation, _ in changes(either, user) if operation != "upload"] == []
    assert await either.database.fetchval("SELECT count(*) FROM files WHERE username = $1", user) == 1
