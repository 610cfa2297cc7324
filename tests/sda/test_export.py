import pytest
from crypt4gh.keys import c4gh, get_private_key

from tests.harness import uploads
from tests.harness.journey import Upload


@pytest.fixture
def recipient(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipient")
    c4gh.generate(folder / "key", folder / "key.pub", b"", None)
    return folder / "key.pub"


def plaintext_of(exported, recipient):
    return uploads.decrypt(exported, get_private_key(recipient.with_name("key"), None))


async def test_only_the_recipient_can_decrypt_an_export(either, user, recipient, tmp_path):
    case = uploads.cases(either.public_key)["odd edit list"]
    upload = await Upload(either, user, "a", case.content, case.plaintext).put()
    await upload.ready()

    result = await either.sda("export", upload.accession_id, "--recipient", recipient, "-o", tmp_path / "out")

    assert result.status == 0, result.err
    exported = (tmp_path / "out").read_bytes()
    assert uploads.decrypt(exported, get_private_key(recipient.with_name("key"), None)) == case.plaintext
    node_key = get_private_key(either.node.path / "archive.key", lambda: either.node.env["SDA_KEY_PASSPHRASE"])
    with pytest.raises(ValueError, match="No supported encryption method"):
        uploads.decrypt(exported, node_key)


async def test_a_damaged_copy_is_not_exported_but_a_good_one_beside_it_is(posix, user, recipient, tmp_path):
    row = await (upload := await posix.upload(user)).ready()
    body = posix.node.path / "archive" / await upload.body_key()
    body.write_bytes(uploads.flip(body.read_bytes(), 50))
    result = await posix.sda(
        "export", row["id"], "--recipient", recipient, "-o", tmp_path / "out", SDA_BACKUP_LOCATION=""
    )
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert "differs from what ingest wrote" in result.err
    assert ("found a bad copy" in result.err, result.out) == (True, "")

    assert (await posix.sda("export", row["id"], "--recipient", recipient, "-o", tmp_path / "out")).status == 0
    await upload.until_event("copy repaired")
    assert plaintext_of((tmp_path / "out").read_bytes(), recipient) == upload.plaintext


async def test_an_export_is_recorded_goes_to_a_pipe_and_overwrites_nothing(either, user, recipient, tmp_path):
    row = await (upload := await either.upload(user)).ready()
    (tmp_path / "out").write_text("precious")

    refused = await either.sda("export", row["id"], "--recipient", recipient, "-o", tmp_path / "out")
    piped = await either.sda("export", row["id"], "--recipient", recipient, "-o", "-", "--json")

    assert (refused.status, (tmp_path / "out").read_text()) == (2, "precious")
    assert (piped.status, plaintext_of(piped.raw, recipient)) == (0, upload.plaintext)
    [action] = [each for each in (await either.sda("actions", "--json")).json if str(row["id"]) in each["target"]]
    assert action["action"] == "export file"
    assert recipient.read_text().splitlines()[1] in action["target"]
    assert (await upload.events())[-1] == "exported"


async def test_a_withdrawn_file_is_exported_only_when_that_is_asked_for(workbench, user, dataset, recipient):
    cancelled, deprecated = await workbench.ready(user, "cancelled", "deprecated")
    await workbench.order("cancel", cancelled)
    for order in (("mapping", dataset, [deprecated]), ("deprecate", dataset)):
        await workbench.central.order(*order)
    await workbench.work()

    for upload in (cancelled, deprecated):
        command = ("export", upload.key, "--recipient", recipient, "-o", "-")
        refused, allowed = await workbench.sda(*command), await workbench.sda(*command, f"--allow-{upload.filepath}")
        assert (refused.status, refused.raw, f"--allow-{upload.filepath}" in refused.err) == (2, b"", True)
        assert plaintext_of(allowed.raw, recipient) == upload.plaintext


async def test_export_names_what_is_wrong_with_the_request(workbench, user, recipient, tmp_path):
    upload = await workbench.announced(user)
    assert "No dataset has" in (await workbench.sda("export", "EGAD1", "--recipient", recipient, "-o", tmp_path)).err
    for key, complaint in ((recipient, "The file is uploaded"), (recipient.with_name("key"), "is not a Crypt4GH")):
        assert complaint in (await workbench.sda("export", upload.key, "--recipient", key, "-o", tmp_path / "out")).err
