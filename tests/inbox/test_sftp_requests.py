"""What clients ask of an upload that is still open, and the forms in which names and logins come."""

import json
import subprocess
from unicodedata import normalize

import asyncssh
import paramiko
import pytest

from sda_common.concurrency import in_thread
from tests.harness import sftp
from tests.harness.clients import PASSWORD, Uploader
from tests.harness.uploads import checksums
from tests.harness.waiting import eventually
from tests.inbox.test_sftp import ENCRYPTED, PLAIN, on_disk
from tests.inbox.test_watching import caught_up, changes


@pytest.fixture
def uploader(posix, user, tmp_path):
    return Uploader.of(posix, user, tmp_path)


@pytest.fixture
async def client(uploader):
    async with sftp.connected(uploader.port, uploader.user, PASSWORD, [uploader.host_key]) as client:
        yield client


async def test_an_open_upload_answers_to_its_name_before_anything_is_on_the_disk(posix, client, user):
    async with client.open("a", "wb") as file:
        assert ((await client.stat("a")).size, await client.listdir(), on_disk(posix, user)) == (0, ["a"], {})
        await client.setstat("a", asyncssh.SFTPAttrs(size=len(ENCRYPTED), permissions=0o644, atime=1000, mtime=1000))
        assert (await file.stat()).size == len(ENCRYPTED)
        await client.rename("a", "b")
        await file.write(ENCRYPTED[:1000])
        await client.rename("b", "c")
        await file.write(ENCRYPTED[1000:])
    assert ((await client.stat("c")).mtime, on_disk(posix, user)) == (1000, {"c": ENCRYPTED})


async def test_an_open_upload_is_not_renamed_over_another_file(posix, client, user):
    await sftp.put(client, "kept", ENCRYPTED)
    async with client.open("new", "wb") as file:
        for old, new in (("new", "kept"), ("kept", "new")):
            with pytest.raises(asyncssh.SFTPFailure):
                await client.rename(old, new)
        await file.write(ENCRYPTED[:99])
    assert on_disk(posix, user) == {"kept": ENCRYPTED, "new": ENCRYPTED[:99]}


async def test_an_upload_that_is_removed_or_stays_short_of_its_size_is_not_announced(posix, client, user):
    removed, short = await client.open("removed", "wb"), await client.open("short", "wb")
    await client.remove("removed")
    await short.truncate(len(ENCRYPTED) + 1)
    await short.write(ENCRYPTED)
    for file, why in ((removed, "removed"), (short, "gap")):
        with pytest.raises(asyncssh.SFTPFailure, match=why):
            await file.close()
    await caught_up(posix)
    assert (list(on_disk(posix, user)), changes(posix, user)) == (["short"], [])


async def test_a_file_may_be_created_empty_or_cut_and_then_filled(posix, client, user):
    await sftp.put(client, "a", b"")
    await caught_up(posix)
    assert ((await client.stat("a")).size, changes(posix, user)) == (0, [])
    for size in (0, 1000):
        await client.truncate("a", size)
        async with client.open("a", "r+b") as file:
            await file.write(ENCRYPTED[size:], size)
        assert on_disk(posix, user) == {"a": ENCRYPTED}

    await client.truncate("a", 0)
    with pytest.raises(asyncssh.SFTPPermissionDenied):
        await sftp.put(client, "a", PLAIN)
    assert ((await client.stat("a")).size, on_disk(posix, user)) == (len(ENCRYPTED), {"a": ENCRYPTED})


async def test_paramiko_uploads_a_folder(uploader):
    def upload():
        with paramiko.SSHClient() as ssh:
            ssh.load_system_host_keys(str(uploader.rig.node.path / "known_hosts"))
            ssh.connect("127.0.0.1", uploader.port, uploader.user, PASSWORD, allow_agent=False, look_for_keys=False)
            with ssh.open_sftp() as client:
                client.mkdir("run")
                client.mkdir("run/lane 2")
                for each in uploader.uploads:
                    client.put(uploader.folder / each.filepath, each.filepath)

    await in_thread(upload)
    await uploader.expect_everything()


async def test_a_name_from_macos_is_one_file_in_either_spelling(posix, client, user):
    upload = posix.new_upload(user, "Malmö/Åsa.c4gh")
    decomposed = normalize("NFD", upload.filepath)
    await client.mkdir(decomposed.partition("/")[0])
    await sftp.put(client, decomposed, ENCRYPTED)
    await sftp.put(client, upload.filepath, upload.content)

    assert on_disk(posix, user) == {decomposed.partition("/")[2]: upload.content}
    await upload.expect("inbox", encrypted_checksums=checksums(upload.content, ["sha256"]))
    await upload.ready()
    await caught_up(posix)
    assert set(changes(posix, user)) == {("upload", upload.filepath)}


@pytest.mark.parametrize("kind", ["1", "5", "6"])
async def test_a_password_may_have_a_hash_of_crypt(posix, uploader, user, kind):
    command = [await sftp.openssh() / "openssl", "passwd", f"-{kind}", PASSWORD]
    hashed = subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
    (posix.node.path / f"users/{user}.json").write_text(json.dumps({"username": user, "passwordHash": hashed}))

    with pytest.raises(asyncssh.PermissionDenied):
        await sftp.connection(uploader.port, user, "wrong", [uploader.host_key])
    async with sftp.connection(uploader.port, user, PASSWORD, [uploader.host_key]):
        pass

    async def both_recorded():
        return len(found := (await posix.sda("inbox", "logins", "--user", user, "--json")).json) == 2 and found

    recorded = [(each["address"], each["method"], each["accepted"]) for each in await eventually(both_recorded)]
    assert recorded == [("127.0.0.1", "password", True), ("127.0.0.1", "password", False)]


@pytest.mark.parametrize("as_list", [True, False])
async def test_the_directory_may_name_the_keys_in_the_singular(posix, uploader, user, tmp_path, as_list):
    key = asyncssh.generate_private_key("ssh-ed25519")
    key.write_private_key(tmp_path / "key")
    (tmp_path / "key").chmod(0o600)
    public = key.export_public_key().decode()
    account = {"username": user, "sshPublicKey": [public] if as_list else public}
    (posix.node.path / f"users/{user}.json").write_text(json.dumps(account))

    openssh = sftp.OpenSsh(uploader.port, posix.node.path / "known_hosts", user, tmp_path, key=tmp_path / "key")
    assert (await openssh.sftp("df")).status == 0


async def test_logins_are_kept_for_90_days(posix, user):
    for days in (89, 91):
        await posix.database.execute(
            f"INSERT INTO logins VALUES (now() - interval '{days} days', $1, '', '', true)", user
        )
    query = "SELECT array_agg(extract(day FROM now() - at)) = '{89}' FROM logins WHERE username = $1"
    await eventually(lambda: posix.database.fetchval(query, user))
