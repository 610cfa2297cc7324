"""`sda login` and `sda upload`, as an uploader runs them."""

import hashlib
import json
import os
import stat
import time
from itertools import count, product

import pysam
import pytest

from sda.uploader.client import patiently
from sda.uploader.encryption import Encryption
from sda.uploader.transfer import PART_SIZE
from sda_common.concurrency import in_thread
from sda_common.errors import Outage
from tests.harness.account import Account
from tests.harness.journey import Upload, read
from tests.harness.proxy import Proxy
from tests.harness.uploads import PLAIN, SEALED, decrypt, encrypt, flip, key_pair
from tests.harness.waiting import eventually


@pytest.fixture
async def account(posix, user, tmp_path):
    account = Account(posix, user, tmp_path)
    assert (await account.log_in()).status == 0
    return account


async def upload(account, *arguments):
    result = await account.sda("upload", *arguments, "--json")
    assert result.status == bool(result.json["failures"])
    return result.json


async def reaches_ready(account, filepath, plaintext):
    """Central EGA is told the checksums of this very plaintext."""
    content = await in_thread(read, account.rig.inbox, f"{account.user}/{filepath}")
    await Upload(account.rig, account.user, filepath, content, plaintext).ready()
    return content


async def test_a_login_is_private_shows_only_ones_own_files_and_ends(posix, user, tmp_path):
    account = Account(posix, user, tmp_path)
    assert "sda login" in (await account.sda("files", "list")).err
    assert "password is wrong" in (await account.log_in("wrong")).err
    assert (await account.log_in()).out.startswith(f"Logged in as {user} until")
    stored = tmp_path / ".config/sda/login.json"
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600

    await posix.announced(user, "run/mine"), await posix.announced(f"x{user}", "run/theirs")
    assert [file["filepath"] for file in (await account.sda("files", "list", "--json")).json] == ["run/mine"]
    assert "run/mine" in (await account.sda("files", "show", "run/mine")).out
    assert "No file matches" in (await account.sda("files", "show", f"x{user}/run/theirs")).err
    assert "is for the node's operators" in (await account.sda("status")).err
    job = (await account.sda("submit", "run/mine")).out.strip()
    assert job in (await account.sda("jobs", "list")).out
    assert "not logged in" in (await account.sda("jobs", "list", SDA_API_URL="http://127.0.0.1:1")).err

    as_variables = json.loads(stored.read_text())
    assert (await account.sda("logout")).status == 0
    assert not stored.exists()
    assert "revoked" in (await account.sda("jobs", "list", **as_variables)).err


async def test_files_and_folders_are_encrypted_sent_and_proven(either, user, tmp_path):
    await (account := Account(either, user, tmp_path)).log_in()
    sizes = {"empty": 0, "lane 1/Åsa+%.fastq": 70_000, "whole": PLAIN * 17, "large": PART_SIZE + 1}
    plaintexts = {name: os.urandom(size) for name, size in sizes.items()}
    for name, plaintext in plaintexts.items():
        account.save(f"run/{name}", plaintext)
    encrypted = either.new_upload(user, "to/done.c4gh")
    account.save("elsewhere/done.c4gh", encrypted.content)

    result = await upload(account, tmp_path / "run", tmp_path / "elsewhere/done.c4gh", "--to", "to")

    assert (result["sent"], result["proven"]) == (5, 5)
    for name, plaintext in plaintexts.items():
        await reaches_ready(account, f"to/run/{name}.c4gh", plaintext)
    assert await reaches_ready(account, encrypted.filepath, encrypted.plaintext) == encrypted.content
    assert "5 ready, 0 failed" in (await account.sda("jobs", "show", *result["jobs"])).out


async def test_only_what_is_missing_or_changed_is_sent_again(posix, account, user, tmp_path):
    paths = {name: account.save(f"run/{name}", os.urandom(1000)) for name in ("same", "touched", "changed", "removed")}
    assert (await upload(account, tmp_path / "run"))["sent"] == 4

    paths["touched"].touch()
    before = paths["changed"].stat()
    paths["changed"].write_bytes(changed := os.urandom(1000))
    os.utime(paths["changed"], ns=(before.st_atime_ns, before.st_mtime_ns))
    (posix.node.path / "inbox" / user / "run/removed.c4gh").unlink()
    account.save("run/new", b"new")

    result = await upload(account, tmp_path / "run")
    assert (result["sent"], result["already_there"], result["proven"]) == (3, 2, 5)
    await reaches_ready(account, "run/changed.c4gh", changed)
    assert (await upload(account, tmp_path / "run"))["sent"] == 0


async def test_each_failure_has_its_reason_and_stops_no_other_file(posix, account, user, tmp_path):
    account.save("run/good", b"good")
    account.save("run/stranger.c4gh", encrypt(b"text", key_pair()[1]))
    for twin in ("twin", "twin.c4gh"):
        account.save(f"run/{twin}", twin.encode())
    os.mkfifo(tmp_path / "run/pipe")
    (tmp_path / "run/loop").symlink_to(tmp_path / "run")
    with pysam.AlignmentFile(bam := tmp_path / "run/cut.bam", "wb", header={"HD": {"VN": "1.6"}}):
        pass
    os.truncate(bam, bam.stat().st_size - 28)

    result = await upload(account, tmp_path / "run", tmp_path / "absent")

    reasons = {os.path.basename(each["path"]): each["reason"] for each in result["failures"]}
    expected = {"stranger.c4gh": "not encrypted for this node's key", "pipe": "not a regular", "cut.bam": "cut short"}
    expected |= {"twin": "Several files", "twin.c4gh": "Several files", "absent": "No such file"}
    assert {name: expected[name] in reason for name, reason in reasons.items()} == dict.fromkeys(expected, True)
    assert sorted(os.listdir(posix.node.path / "inbox" / user / "run")) == ["good.c4gh", "stranger.c4gh"]
    assert result["proven"] == 1


async def test_an_upload_that_the_inbox_has_changed_is_not_proven_and_is_sent_again(posix, account, user):
    path, arrived = account.save("a", plaintext := os.urandom(1000)), posix.node.path / "inbox" / user / "a.c4gh"
    await upload(account, path)
    arrived.write_bytes(flip(arrived.read_bytes(), -1))
    assert (await upload(account, path))["sent"] == 1
    await reaches_ready(account, "a.c4gh", plaintext)


async def test_a_rejection_is_reported_again_unless_sending_again_cures_it(posix, account, user, tmp_path):
    account.save("run/damaged on its way", b"text")
    account.save("run/cut.cram", b"CRAM\3\0" + bytes(100))
    await upload(account, tmp_path / "run", "--allow-cut")
    for name in ("damaged on its way", "cut.cram"):
        arrived = posix.node.path / "inbox" / user / f"run/{name}.c4gh"
        sent = Upload(posix, user, f"run/{name}.c4gh", arrived.read_bytes())
        if name != "cut.cram":
            arrived.write_bytes(flip(sent.content, -1))
        await sent.send("ingest")
        await sent.expect("error")

    result = await upload(account, tmp_path / "run", "--allow-cut")
    assert (result["sent"], ["end marker" in each["reason"] for each in result["failures"]]) == (1, [True])
    assert len(await sent.rows()) == 1
    await reaches_ready(account, "run/damaged on its way.c4gh", b"text")


@pytest.mark.slow
async def test_a_large_file_goes_on_after_a_killed_client_and_a_killed_inbox(posix, account, user):
    """The first part, which has 727 segments, changes between the runs, while the file keeps its size."""
    path = account.save("large", plaintext := os.urandom(727 * PLAIN + 2 * PART_SIZE + 1000))
    parts = "SELECT parts.etag FROM parts JOIN multipart_uploads ON id = upload_id WHERE username = $1 ORDER BY number"

    async def has_two_parts():
        return len(await posix.database.fetch(parts, user)) == 2

    async with (
        Proxy(posix.node.home.port("inbox-s3")) as proxy,
        posix.changed("inbox", SDA_S3_INBOX_URL=f"http://127.0.0.1:{proxy.port}"),
    ):
        await eventually(lambda: posix.database.fetchval(f"SELECT s3_url LIKE '%:{proxy.port}' FROM inbox_access"))
        proxy.hold_after(2 * PART_SIZE + 2**22)
        client = await account.start("exec sda upload large")
        await eventually(has_two_parts)
        client.kill()
        await client.communicate()
        proxy.cut()
        assert "unfinished" in (await account.sda("files", "list")).out

        path.write_bytes(plaintext := flip(plaintext, PLAIN + 5))
        proxy.hold_after(PART_SIZE + 2**22)
        client = await account.start("exec sda upload large")
        await proxy.holding.wait()
        deaths = posix.supervisor.deaths["inbox"]
        posix.supervisor.send("inbox", 9)
        await eventually(lambda: posix.supervisor.deaths["inbox"] > deaths)
        proxy.cut()
        proxy.release()
        output, _ = await client.communicate()
        assert (client.returncode, b"Proven: 1." in output) == (0, True), output
        assert await posix.metric("inbox", "sda_s3_received_bytes_total") < PART_SIZE * 1.01
    await reaches_ready(account, "large.c4gh", plaintext)


async def test_it_needs_no_server_parts_and_nothing_of_linux(account):
    account.save("a/b", b"text")
    absent = ["fcntl", "pwd", "grp", "resource", "termios", "uvloop", "asyncpg", "aio_pika", "aiohttp", "botocore"]
    account.save(
        "bare.py", f"import sys; sys.modules |= dict.fromkeys({absent}); import sda.__main__ as m; m.main()".encode()
    )
    status, output = await account.shell("python bare.py upload a; python bare.py files show a/b.c4gh")
    assert (status, "Add it to a submission" in output) == (0, True), output


def test_a_nonce_stands_for_one_plaintext_at_one_place():
    private, public = key_pair()
    secret, plaintext = bytes(32), bytes(3 * PLAIN)
    nonces = {}
    for changed_at, begin in product([0, PLAIN - 1, PLAIN, 3 * PLAIN - 1], [0, PLAIN]):
        form, changed = Encryption(public, secret), flip(plaintext, changed_at)
        whole = b"".join(form.chunks(iter([changed[begin:]]), begin))
        body = whole if begin else whole[len(form.header) :]
        for at in range(0, len(body), SEALED):
            nonces.setdefault(body[at : at + 12], set()).add(hashlib.sha256(body[at : at + SEALED]).digest())
        assert begin or decrypt(whole, private) == changed
        assert len(whole) == form.size_of(begin, len(changed))
    assert [len(segments) for segments in nonces.values()] == [1] * (3 + 4)


def test_a_file_goes_on_waiting_for_its_turn_while_others_arrive():
    def after_two_outages():
        if next(tries) < 2:
            raise Outage("the node does not read it yet")
        return "sent"

    tries = count()
    with pytest.raises(Outage):
        patiently(0.01)(after_two_outages)
    tries = count()
    assert patiently(0.01, last_success=lambda: time.monotonic() + 3600)(after_two_outages) == "sent"
