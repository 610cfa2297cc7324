import pytest

from tests.harness.journey import Upload
from tests.harness.uploads import checksums, encrypt
from tests.harness.waiting import eventually

OTHER_ID = "EGAF999999999999"


async def refusal(rig, upload, reference=None):
    """The dead letter's code, after checking that the operator sees it on the file too."""
    [letter] = await eventually(lambda: upload.messages("accession", "dead"))
    timeline = (await rig.sda("files", "show", reference or upload.key, "--json")).json["timeline"]
    assert [moment["detail"] for moment in timeline if moment["what"] == "accession refused"] == [letter["reason"]]
    assert not upload.received("error")
    return letter["error_code"]


@pytest.mark.parametrize("kind", ["sha256", "md5"])
async def test_one_kind_of_checksum_is_enough(posix, user, kind):
    upload = await posix.upload(user)
    await upload.verified()
    await upload.send("accession", decrypted_checksums=checksums(upload.plaintext, [kind]))
    assert (await upload.expect("completed"))["decrypted_checksums"] == checksums(upload.plaintext)


async def test_an_early_accession_is_held_and_then_applied(posix, user):
    before_verifying, before_all = await posix.upload(user, "a"), posix.new_upload(user, "b")
    async with posix.without("verify"):
        await before_verifying.send("ingest")
        for upload in (before_verifying, before_all):
            await upload.send("accession")
            await eventually(lambda: upload.messages("accession", "unsent", sender="finalize"))  # noqa: B023
        await (await before_all.put()).send("ingest")
    for upload in (before_verifying, before_all):
        assert (await upload.expect("completed"))["accession_id"] == upload.accession_id


@pytest.mark.parametrize("right", [[], ["sha256"], ["md5"]])
async def test_a_wrong_checksum_is_refused_and_a_right_one_then_taken(posix, user, right):
    upload = await posix.upload(user)
    await upload.verified()
    wrong = checksums(b"other", {"sha256", "md5"} - set(right))
    await upload.send("accession", decrypted_checksums=checksums(upload.plaintext, right) + wrong)
    assert await refusal(posix, upload) == "accession_mismatch"
    assert "checksums are not those of the file" in (await upload.in_state("verified"))["reason"]
    await upload.completed()
    assert (await upload.in_state("ready"))["reason"] is None


async def test_a_second_id_for_a_file_is_refused(posix, user):
    upload = await posix.upload(user)
    row = await upload.ready()
    await (await posix.upload(user)).in_state("uploaded")  # a newer upload at the path is no reason to hold it
    await upload.send("accession", accession_id=OTHER_ID)
    assert await refusal(posix, upload, row["id"]) == "accession_second"
    assert (await upload.rows())[0]["accession_id"] == upload.accession_id


async def test_an_accession_for_a_path_that_never_gets_a_file_is_refused_after_a_day(posix, user):
    upload = posix.new_upload(user)
    await upload.send("accession")
    await eventually(lambda: upload.messages("accession", "unsent", sender="finalize"))
    await posix.database.execute(
        "UPDATE journal SET received_at = now() - '25h'::interval WHERE inbox_path = $1", upload.key
    )
    assert await eventually(lambda: upload.messages("accession", "dead", error_code="accession_unknown"))


async def test_an_id_is_shared_by_the_same_content_and_refused_to_other_content(posix, user):
    first, other = await posix.upload(user, "first"), await posix.upload(user, "other")
    twin = await Upload(posix, f"twin-{user}", "a", encrypt(first.plaintext, posix.public_key), first.plaintext).put()
    assert (await first.ready())["accession_id"] == (await twin.ready())["accession_id"]
    await other.verified()
    await other.send("accession", accession_id=first.accession_id)
    assert await refusal(posix, other) == "accession_taken"
    await other.in_state("verified")


async def test_an_accession_for_a_cancelled_file_completes_nothing(posix, user):
    upload = await posix.announced(user)
    await upload.verified()
    await upload.send("cancel")
    await upload.in_state("cancelled")
    await upload.send("accession")
    await eventually(lambda: upload.messages("accession", "handled"))
    assert "accession ignored" in await upload.events()
    assert not upload.received("completed")
