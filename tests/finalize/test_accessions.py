import pytest

from sda_common.files.records import File
from sda_common.reports import lookup
from tests.harness.journey import Upload
from tests.harness.uploads import checksums, encrypt

OTHER_ID = "EGAF999999999999"


async def verified(upload):
    await (await upload.put()).send("ingest")
    await upload.rig.work()
    assert upload.received("verified")
    return upload


async def accession(upload, **fields):
    await upload.send("accession", **fields)
    await upload.rig.work()


async def refusal(upload):
    """The dead letter's code, after checking that the operator sees it on the file too."""
    [letter] = await upload.tasks("accession", "dead")
    timeline = await lookup.timeline(upload.rig.database, File.of((await upload.rows())[0]))
    assert [moment.detail for moment in timeline if moment.what == "accession refused"] == [letter["reason"]]
    assert not upload.received("error")
    return letter["error_code"]


@pytest.mark.parametrize("kind", ["sha256", "md5"])
async def test_one_kind_of_checksum_is_enough(workbench, user, kind):
    upload = await verified(workbench.new_upload(user))
    await accession(upload, decrypted_checksums=checksums(upload.plaintext, [kind]))
    assert upload.received("completed", decrypted_checksums=checksums(upload.plaintext))


async def test_an_early_accession_is_held_and_then_applied(workbench, user):
    before_verifying, before_all = await workbench.upload(user, "a"), workbench.new_upload(user, "b")
    await before_verifying.send("ingest")
    for upload in (before_verifying, before_all):
        await upload.send("accession")
        await workbench.work("ingest", "finalize")
        await upload.postponed("accession")
    await verified(before_all)
    for upload in (before_verifying, before_all):
        assert upload.received("completed", accession_id=upload.accession_id)


@pytest.mark.parametrize("right", [[], ["sha256"], ["md5"]])
async def test_a_wrong_checksum_is_refused_and_a_right_one_then_taken(workbench, user, right):
    upload = await verified(workbench.new_upload(user))
    wrong = checksums(b"other", {"sha256", "md5"} - set(right))

    await accession(upload, decrypted_checksums=checksums(upload.plaintext, right) + wrong)
    assert await refusal(upload) == "accession_mismatch"
    assert "checksums are not those of the file" in (await upload.in_state("verified"))["reason"]

    await accession(upload)
    assert (await upload.in_state("ready"))["reason"] is None


async def test_a_second_id_for_a_file_is_refused(workbench, user):
    upload = await verified(workbench.new_upload(user))
    await accession(upload)
    await workbench.announced(user)  # a newer upload at the path is no reason to hold it
    await accession(upload, accession_id=OTHER_ID)
    assert await refusal(upload) == "accession_second"
    assert (await upload.rows())[0]["accession_id"] == upload.accession_id


async def test_an_accession_for_a_path_that_never_gets_a_file_is_refused_after_a_day(workbench, user):
    await accession(upload := workbench.new_upload(user))
    assert await upload.tasks("accession", "open")
    await workbench.database.execute("UPDATE tasks SET created_at = now() - '25h'::interval")
    await workbench.work()
    assert await upload.tasks("accession", "dead", error_code="accession_unknown")


async def test_an_id_is_shared_by_the_same_content_and_refused_to_other_content(workbench, user):
    first, other = [await verified(workbench.new_upload(user, name)) for name in ("first", "other")]
    twin = Upload(workbench, f"twin-{user}", "a", encrypt(first.plaintext, workbench.public_key), first.plaintext)
    for upload in (first, await verified(twin), other):
        await accession(upload, accession_id=first.accession_id)

    assert first.received("completed")
    assert twin.received("completed")
    assert await refusal(other) == "accession_taken"
    await other.in_state("verified")


async def test_an_accession_for_a_cancelled_file_completes_nothing(workbench, user):
    upload = await verified(workbench.new_upload(user))
    await upload.send("cancel")
    await accession(upload)
    assert "accession ignored" in await upload.events()
    assert not upload.received("completed")
