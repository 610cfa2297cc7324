import asyncio
import os
import random
import zipfile
from contextlib import suppress
from dataclasses import replace

import asyncssh
import psutil
import pytest

from inbox.gate import LOOK_BACK, Gate
from sda.local.directory import add_user
from sda_common.errors import BadUpload
from tests.harness import sftp
from tests.harness.bundles import tarred, zipped
from tests.harness.uploads import checksums
from tests.harness.waiting import eventually
from tests.inbox.test_watching import caught_up, changes

PASSWORD = "pässword " * 10  # longer than bcrypt reads
ENCRYPTED = b"crypt4gh" + random.Random(0).randbytes(3000)
PLAIN = b"@read\nACGT\n+\nIIII\n" * 100


@pytest.fixture
def openssh(posix, user, tmp_path):
    add_user(posix.node.path / "users", user, PASSWORD)
    port = int(posix.node.env["SDA_SFTP_PORT"])
    return sftp.OpenSsh(port, posix.node.path / "known_hosts", user, tmp_path, PASSWORD)


@pytest.fixture
def login(posix, openssh):
    return openssh.port, openssh.user, PASSWORD, [asyncssh.read_private_key(posix.node.path / "sftp_host_key")]


def on_disk(rig, user):
    return {path.name: path.read_bytes() for path in (rig.node.path / "inbox" / user).rglob("*") if path.is_file()}


@pytest.fixture
async def unhurried_watcher(posix):
    async with posix.changed("inbox", SDA_WATCH_SETTLE_SECONDS="4"):
        yield


async def test_upload_rename_and_remove_with_openssh(posix, unhurried_watcher, openssh, user, tmp_path):
    upload = posix.new_upload(user, "run/a.c4gh", size=9 * 2**20)
    (tmp_path / "a.c4gh").write_bytes(upload.content)
    hashed = await posix.metric("inbox", "sda_inbox_hashed_bytes_total")

    result = await openssh.sftp(
        "mkdir run", "cd run", "put -p a.c4gh", "put a.c4gh spare.c4gh", "ls -l", "get a.c4gh back"
    )

    assert (result.status, result.err) == (0, "")
    assert f"{len(upload.content)} " in result.out
    assert (tmp_path / "back").read_bytes() == upload.content
    await upload.expect("inbox", encrypted_checksums=checksums(upload.content, ["sha256"]))
    assert (await openssh.sftp("rename run/a.c4gh b.c4gh", "rm run/spare.c4gh", "rmdir run")).status == 0
    upload.filepath = "b.c4gh"
    await upload.expect("inbox", operation="rename", oldpath="run/a.c4gh")
    await posix.central.expect(user, "run/spare.c4gh", "files.inbox", operation="remove")
    await upload.ready()
    assert await posix.metric("inbox", "sda_inbox_hashed_bytes_total") == hashed  # it was hashed as it arrived


@pytest.mark.parametrize("victim", ["sftp", "ssh"])
async def test_a_dropped_upload_is_not_announced_and_can_be_resumed(posix, openssh, user, tmp_path, victim):
    """If sftp dies, the server sees an orderly end of the session. If ssh does, a broken connection."""
    upload = posix.new_upload(user, "a.c4gh", size=2**20)
    (tmp_path / "a.c4gh").write_bytes(upload.content)
    process = await openssh.start("sftp", "-l1000", "-B4096", "-b", "-", "127.0.0.1")
    process.stdin.write(b"put a.c4gh\n")
    await eventually(lambda: on_disk(posix, user))
    parent = psutil.Process(process.pid)
    (parent if victim == "sftp" else parent.children()[0]).kill()
    await asyncio.wait_for(process.communicate(), 60)

    await eventually(lambda: on_disk(posix, user)["a.c4gh"])
    await caught_up(posix)
    assert changes(posix, user) == []
    assert (await openssh.sftp("reput a.c4gh")).status == 0
    await upload.expect("inbox", encrypted_checksums=checksums(upload.content, ["sha256"]))
    await upload.ready()


async def test_an_upload_that_lacks_only_its_close_looks_incomplete(posix, login, user):
    async with sftp.connection(*login) as ssh:
        await (await (await ssh.start_sftp_client()).open("a", "wb")).write(ENCRYPTED)
        ssh.abort()
    await eventually(lambda: on_disk(posix, user) == {"a": ENCRYPTED[:-1]})


async def test_plaintext_is_refused_with_a_reason_and_replaces_nothing(posix, openssh, user, tmp_path):
    for name, content in {
        "good": ENCRYPTED,
        "plain": PLAIN * 1000,
        "tiny": b"ACGT",
        "plain.zip": zipped({"a": PLAIN}),
    }.items():
        (tmp_path / name).write_bytes(content)
    await openssh.sftp("put good")
    for command in ("put plain", "put tiny", "put plain.zip", "put plain good"):
        result = await openssh.sftp(command)
        assert result.status
        assert "This is not a Crypt4GH file. Encrypt it" in result.err
    assert on_disk(posix, user) == {"good": ENCRYPTED}


async def test_writes_out_of_order_are_put_in_order_and_cannot_slip_past_the_gate(posix, login, user):
    async with sftp.connected(*login) as client:
        async with client.open("a.filepart", "wb") as file:
            await file.write(ENCRYPTED[1000:], 1000)
            assert on_disk(posix, user) == {}
            await file.write(ENCRYPTED[:1000], 0)
        await client.rename("a.filepart", "a")
        for start in (PLAIN[:1000], ENCRYPTED[:999]):  # not encrypted, and a gap
            file = await client.open("b", "wb")
            await file.write(PLAIN, 1000)
            await asyncio.gather(file.write(start, 0), return_exceptions=True)
            with pytest.raises(asyncssh.SFTPError):
                await file.close()
    await posix.central.expect(user, "a", "files.inbox", encrypted_checksums=checksums(ENCRYPTED, ["sha256"]))
    assert on_disk(posix, user) == {"a": ENCRYPTED, "b": ENCRYPTED[:998]}
    assert changes(posix, user) == [("upload", "a")]


async def test_two_connections_cannot_write_one_file(login):
    async with sftp.connected(*login) as first, sftp.connected(*login) as second, first.open("a", "wb") as file:
        await file.write(ENCRYPTED)
        with pytest.raises(asyncssh.SFTPFailure, match="Another connection"):
            await sftp.put(second, "a", ENCRYPTED)


async def test_a_user_cannot_read_list_or_write_anothers_files(posix, login, user):
    victim = await posix.upload(f"victim-{user}", "secret")
    (home := posix.node.path / "inbox" / user).mkdir()
    (home / "door").symlink_to(f"../{victim.user}")
    (home / "link").symlink_to(f"../{victim.key}")
    async with sftp.connected(*login) as client:
        await sftp.put(client, "own", ENCRYPTED)
        assert await client.listdir("/..") == await client.listdir("/") == ["own"]
        for path in (
            f"../{victim.key}",
            f"/{victim.key}",
            f"{posix.node.path}/inbox/{victim.key}",
            "door/secret",
            "link",
        ):
            for attempt in (
                client.stat,
                client.open,
                client.remove,
                client.readlink,
                lambda p: client.rename(p, "mine"),
            ):
                with pytest.raises(asyncssh.SFTPError):
                    await attempt(path)
        for attempt in (
            client.listdir("door"),
            sftp.put(client, "door/planted", ENCRYPTED),
            client.rename("own", "door/planted"),
            client.rename("/", "moved"),
            client.mkdir(".sda-unfinished"),
            client.symlink("/", "new"),
            client.link("own", "new"),
        ):
            with pytest.raises(asyncssh.SFTPError) as refusal:
                await attempt
            assert str(posix.node.path) not in str(refusal.value)
        await sftp.put(client, f"../{victim.key}", ENCRYPTED)
    assert on_disk(posix, victim.user) == {"secret": victim.content}


async def test_there_is_no_shell_command_or_forwarding(posix, login):
    async with sftp.connection(*login) as ssh:
        own_api = "127.0.0.1", posix.node.home.port("api")
        for attempt in (ssh.run(), ssh.run("true"), ssh.run(subsystem="other"), ssh.open_connection(*own_api)):
            with pytest.raises(asyncssh.ChannelOpenError):
                await attempt
        with pytest.raises(asyncssh.ChannelListenError):
            await ssh.forward_remote_port("127.0.0.1", 0, *own_api)


async def test_guessing_is_throttled_but_a_key_still_works(posix, openssh, login, user, tmp_path):
    key = asyncssh.generate_private_key("ssh-ed25519")
    for name, each in {"key": key, "other": asyncssh.generate_private_key("ssh-ed25519")}.items():
        each.write_private_key(tmp_path / name)
        os.chmod(tmp_path / name, 0o600)
    add_user(posix.node.path / "users", user, PASSWORD, ["broken", key.export_public_key().decode()])

    guesses = [sftp.connection(openssh.port, name, "wrong", login[3]) for name in [user] * 5 + ["nobody", "..", "a/b"]]
    refusals = await asyncio.gather(*guesses, return_exceptions=True)

    assert {type(refusal) for refusal in refusals} == {asyncssh.PermissionDenied}
    assert "Too many failed logins" in (await openssh.sftp("ls")).err
    assert (await replace(openssh, key=tmp_path / "other").sftp("ls")).status == 255
    assert (await replace(openssh, key=tmp_path / "key").sftp("ls")).status == 0


async def test_a_quota_stops_an_upload_until_there_is_room(posix, openssh, user, tmp_path):
    upload = posix.new_upload(user, "b", size=600_000)
    (tmp_path / "b").write_bytes(upload.content)
    async with posix.changed("inbox", SDA_SFTP_QUOTA_GB="0.001"):
        assert "Your inbox may hold 1.0 MB" in (await openssh.sftp("put b a", "put b")).err
        await caught_up(posix)
        assert not upload.received("inbox")
        assert (await openssh.sftp("rm a", "reput b")).status == 0
        await upload.expect("inbox", encrypted_checksums=checksums(upload.content, ["sha256"]))


@pytest.mark.parametrize("piece", [1, 700, 10**6])
@pytest.mark.parametrize(
    "pack", [tarred, zipped, lambda m: zipped(m, zipfile.ZIP_STORED), lambda m: zipped(m, streamed=True)]
)
def test_a_bundle_passes_the_gate_only_while_its_members_are_encrypted(pack, piece):
    def admit(bundle):
        gate = Gate()
        for at in range(0, len(bundle), piece):
            gate.admit(bundle[at : at + piece])
        return gate.is_bundle

    assert admit(pack({"a": ENCRYPTED, "__MACOSX/._a": b"fork", "d/" + "long" * 40: ENCRYPTED}))
    with pytest.raises(BadUpload, match=r"reads\.fq"):
        admit(pack({"a": ENCRYPTED, "reads.fq": PLAIN}))


def test_a_bundle_can_be_resumed_at_any_point():
    bundle = tarred({f"{number}": ENCRYPTED[:600] for number in range(30)})
    for at in range(300, len(bundle), 101):
        (gate := Gate()).resume(bundle[: min(at, LOOK_BACK)], bundle[max(at - LOOK_BACK, 0) : at])
        gate.admit(bundle[at:])
        assert gate.is_bundle


async def test_resuming_with_the_original_is_refused(posix, openssh, user, tmp_path):
    (tmp_path / "a").write_bytes(ENCRYPTED)
    (tmp_path / "plain").write_bytes(PLAIN * 100)
    assert "not a Crypt4GH file" in (await openssh.sftp("put a", "reput plain a")).err
    assert on_disk(posix, user) == {"a": ENCRYPTED}


async def test_scp_replaces_a_file_with_a_shorter_one_and_says_that_it_worked(posix, openssh, user, tmp_path):
    for content in (ENCRYPTED, ENCRYPTED[:100]):
        (tmp_path / "a").write_bytes(content)
        result = await openssh.run("scp", "a", "127.0.0.1:")
        assert (result.status, result.err, on_disk(posix, user)) == (0, "", {"a": content})


async def test_a_time_that_is_set_afterwards_is_kept_and_costs_no_second_read(posix, login, user):
    await caught_up(posix)
    async with sftp.connected(*login) as client:
        assert client.limits.max_write_len < 2**18  # what older OpenSSH clients can send
        await sftp.put(client, "a", ENCRYPTED)
        await client.utime("a", (1000, 1000))
        assert (await client.stat("a")).mtime == 1000
    announced = await posix.database.fetchval("SELECT version FROM inbox_entries WHERE inbox_path = $1", f"{user}/a")
    assert announced == posix.inbox.stat(f"{user}/a").version


async def test_a_user_has_only_so_many_sessions(login):
    async with sftp.connection(*login) as first, sftp.connection(*login) as second:
        sessions = [await ssh.start_sftp_client() for ssh in (first, second) for _ in range(6)]
        with pytest.raises(asyncssh.ChannelOpenError, match="Too many sessions"):
            await first.start_sftp_client()
        sessions[0].exit()
        await sessions[0].wait_closed()

        async def has_room():
            with suppress(asyncssh.ChannelOpenError):
                return await first.start_sftp_client()

        await eventually(has_room)
