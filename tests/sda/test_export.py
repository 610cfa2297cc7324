import pytest
from crypt4gh.keys import c4gh, get_private_key

from sda_common.storage.layout import body_key
from tests.harness import uploads
from tests.harness.journey import Upload


@pytest.fixture
def recipient(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipient")
    c4gh.generate(folder / "key", folder / "key.pub", b"", None)
    return folder / "key.pub"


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


async def test_a_damaged_body_is_not_exported(posix, user, recipient, tmp_path):
    row = await (await posix.upload(user)).ready()
    body = posix.node.path / "archive" / body_key(row["id"])
    body.write_bytes(uploads.flip(whole := body.read_bytes(), 50))
    result = await posix.sda("export", row["id"], "--recipient", recipient, "-o", tmp_path / "out")
    body.write_bytes(whole)
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert "differs from what ingest wrote" in result.err


async def test_export_names_what_is_wrong_with_the_request(posix, user, recipient, tmp_path):
    upload = await posix.upload(user)
    await upload.in_state("uploaded")
    for key, complaint in ((recipient, "The file is uploaded"), (recipient.with_name("key"), "is not a Crypt4GH")):
        assert complaint in (await posix.sda("export", upload.key, "--recipient", key, "-o", tmp_path / "out")).err
