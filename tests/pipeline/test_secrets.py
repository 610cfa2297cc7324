import base64
import json
import os
import time
from contextlib import suppress
from pathlib import Path

from crypt4gh.keys import get_private_key

from tests.harness.journey import Upload
from tests.harness.uploads import flip, key_packet, make_body, make_header


def spellings(secret):
    return [
        secret,
        secret.hex().encode(),
        secret.hex().upper().encode(),
        base64.b64encode(secret),
        repr(secret)[2:-1].encode(),
    ]


def files_holding(folder, needles, since=0):
    found = set()
    # os.walk passes over a folder that a server removes meanwhile, where Path.rglob raises.
    for path in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with suppress(FileNotFoundError):
            # Other tests leave pipes and links to devices in the inbox, and reading one would never end.
            data = path.read_bytes() if path.is_file() and path.stat().st_mtime >= since else b""
            if any(needle in data for needle in needles):
                found.add(str(path.relative_to(folder)))
    return found


def test_the_search_passes_over_pipes_and_devices(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "device").symlink_to("/dev/zero")
    (tmp_path / "file").write_bytes(b"a needle")
    assert files_holding(tmp_path, [b"needle"]) == {"file"}


async def test_no_log_and_no_file_holds_plaintext_or_a_key(either, user):
    node, data_key, marker = either.node, os.urandom(32), os.urandom(12).hex().encode()
    started = time.time() - 1  # older files are other tests' uploads, and gigabytes of them
    plaintext = marker * 10_000
    content = make_header([key_packet(data_key)], either.public_key) + make_body(plaintext, data_key)
    good = await Upload(either, user, "good", content, plaintext).put()
    damaged = await Upload(either, user, "damaged", flip(content, -100)).put()
    await damaged.send("ingest")
    await good.ready()
    await damaged.expect("error")
    await either.database.execute("CHECKPOINT")

    passphrase = node.env["SDA_KEY_PASSPHRASE"]
    private_key = bytes(get_private_key(node.path / "archive.key", lambda: passphrase))
    assert (
        files_holding(node.path, [*spellings(marker), *spellings(data_key), *spellings(private_key)], started) == set()
    )
    assert files_holding(node.path / "logs", spellings(private_key)) == set()
    passwords = [password.encode() for password in node.home.memory.passwords.values()]
    key_file = (node.path / "archive.key").read_bytes().splitlines()[1]
    assert files_holding(node.path / "logs", [*passwords, key_file]) == set()

    # The search does find what is there, and the logs are at DEBUG.
    assert "logs/verify.log" in files_holding(node.path, [b"verified"], started)
    for daemon in ("ingest", "verify"):
        lines = map(json.loads, either.supervisor.log_of(daemon).read_text().splitlines())
        assert any(line["level"] == "debug" for line in lines)
