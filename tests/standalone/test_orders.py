"""A node without Central EGA, from upload to export."""

import asyncio
import base64
import os
from urllib.parse import quote

import pytest

from tests.harness.commands import forked
from tests.harness.dashboard import visiting
from tests.harness.journey import Upload
from tests.harness.manual import following
from tests.harness.uploads import decrypt, key_pair
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow


async def uploaded(rig, user, *names):
    uploads = [await rig.upload(user, name) for name in names]
    for upload in uploads:
        await upload.in_state("uploaded")
    return uploads


async def verified(rig, user, *names):
    uploads = await uploaded(rig, user, *names)
    assert (await rig.sda("files", "ingest", "--user", user)).status == 0
    for upload in uploads:
        await upload.in_state("verified")
    return uploads


async def test_a_new_node_is_well_without_a_link(standalone):
    status = (await standalone.sda("status", "--json")).json
    assert (status["standalone"], status["alerts"]) == (True, [])
    assert "Central EGA" not in (await standalone.sda("status")).out
    findings = (await standalone.sda("doctor", "--json")).json
    assert [each["check"] for each in findings if each["result"] != "ok" or each["check"] == "link"] == ["backup"]
    assert "standalone" in (await standalone.sda("central", "resend", "--since", "2020-01-01")).err


async def test_the_commands_follow_each_other_at_once_and_any_id_works_everywhere(standalone, user, tmp_path):
    first, second = await uploaded(standalone, user, "a.c4gh", "b.c4gh")
    assert (await standalone.sda("files", "show", first.key, "--json")).json["turn"] == "operator"
    ids, dataset = [f"aa-File-{user[:6]}", f'10.1234/{user[:6]}/../"å?#%2F'], f"10.1234/set-{user[:6]}/release"
    for command in (
        ("files", "ingest", first.key, second.key),
        ("files", "accession", first.key, ids[0]),
        ("files", "accession", second.key, ids[1]),
        ("datasets", "create", dataset, *ids),
        ("datasets", "release", dataset),
        ("fixity", "check", "--dataset", dataset),
    ):
        result = await standalone.sda(*command)
        assert result.status == 0, result

    private, _ = recipient = key_pair()
    (tmp_path / "key.pub").write_text(public_key_file(recipient[1]))
    for what, to in ((dataset, "set"), (ids[1], "one")):
        assert (
            await standalone.sda("export", what, "--recipient", tmp_path / "key.pub", "-o", tmp_path / to)
        ).status == 0
    assert decrypt((tmp_path / "set/a.c4gh").read_bytes(), private) == first.plaintext
    assert decrypt((tmp_path / "one").read_bytes(), private) == second.plaintext

    shown = (await standalone.sda("files", "show", ids[1], "--json")).json
    assert shown["datasets"] == [dataset]
    received = [(each["what"], each["actor"]) for each in shown["timeline"] if each["kind"] == "received"]
    assert [(what, "@" in actor) for what, actor in received] == [("ingest", True), ("accession", True)]
    async with visiting(standalone, "viewer") as viewer:
        assert (await viewer.api("GET", f"datasets/{quote(dataset, safe='')}"))[1]["status"] == "released"
        assert (await viewer.api("GET", f"files/{quote(ids[1], safe='')}"))[1]["filepath"] == "b.c4gh"
        assert "Timeline" in await viewer.text(f"/files?q={quote(ids[1], safe='')}")
        assert ids[1] in await viewer.text(f"/files?q={quote(dataset, safe='')}")
    assert "deprecated" in (await standalone.sda("datasets", "deprecate", dataset)).out
    await first.until_event("inbox copy removed")
    assert (await standalone.sda("stuck", "--after", "0")).status == 0


def public_key_file(key):
    return f"-----BEGIN CRYPT4GH PUBLIC KEY-----\n{base64.b64encode(key).decode()}\n-----END CRYPT4GH PUBLIC KEY-----\n"


async def test_an_order_that_cannot_work_is_refused_at_once_and_leaves_no_dead_letter(standalone, user):
    first, second = await verified(standalone, user, "a", "b")
    [waiting] = await uploaded(standalone, user, "c")
    taken, dataset = f"id-{user}", f"set-{user}"
    for command, status, words in [
        (("files", "accession", first.key, taken), 0, "will get the ID"),
        (("files", "accession", first.key, taken), 0, "it has the ID"),
        (("files", "accession", first.key, "another"), 1, "it has the ID"),
        (("files", "accession", second.key, taken), 1, "is the ID of other content"),
        (("files", "accession", waiting.key, "early"), 1, "only a verified file"),
        (("files", "accession", second.key, "a b"), 2, "cannot be an ID"),
        (("files", "accession", second.key, ".."), 2, "cannot be an ID"),
        (("files", "accession", second.key, waiting.key), 2, "names another file"),
        (("files", "ingest", first.key), 0, "submitted already"),
        (("datasets", "create", dataset, taken, "unknown"), 2, "No file matches unknown"),
        (("datasets", "create", dataset, second.key), 2, "has no accession ID"),
        (("datasets", "create", taken, taken), 2, "is the ID of a file"),
        (("datasets", "release", dataset), 2, "no dataset"),
        (("datasets", "create", dataset, taken), 0, "is registered"),
        (("datasets", "create", dataset, first.key), 0, "is registered"),
        (("files", "accession", second.key, dataset), 1, "or of a dataset"),
        (("files", "accession", second.key), 0, "will get the ID File-"),
        (("datasets", "create", dataset, "--user", user), 2, "exists, with other files"),
        (("datasets", "create", dataset, "--user", user, "--replace"), 0, "Accession IDs in it: 2"),
    ]:
        result = await standalone.sda(*command)
        assert (result.status, words in result.out + result.err) == (status, True), (command, result)
    assert (await standalone.sda("dead-letters", "list", "--json")).json == []


async def test_orders_keep_their_sequence_while_the_daemons_are_away(standalone, user):
    [upload] = await verified(standalone, user, "a")
    await standalone.sda("files", "accession", upload.key, user)
    async with standalone.without("mapper"):
        creating = asyncio.ensure_future(standalone.sda("datasets", "create", f"set-{user}", user))
        await eventually(lambda: standalone.database.fetch("SELECT FROM journal WHERE dataset_id = $1", f"set-{user}"))
        results = await asyncio.gather(creating, standalone.sda("datasets", "release", f"set-{user}"))
        assert [(each.status, "has been recorded" in each.out) for each in results] == [(0, True)] * 2
    query = "SELECT status = 'released' AND mapped_at IS NOT NULL FROM datasets WHERE id = $1"
    await eventually(lambda: standalone.database.fetchval(query, f"set-{user}"))


async def test_a_mapping_that_a_later_one_has_overtaken_no_longer_counts(standalone, user):
    first, second = await verified(standalone, user, "a", "b")
    await standalone.sda("files", "accession", first.key, f"1-{user}")
    await first.in_state("ready")
    async with standalone.without("finalize"):
        await standalone.sda("files", "accession", second.key, f"2-{user}")
        assert "It waits" in (await standalone.sda("datasets", "create", user, f"2-{user}")).out
        for options in (["--replace"], []):
            assert "in it: 1" in (await standalone.sda("datasets", "create", user, f"1-{user}", *options)).out


async def test_a_filter_also_takes_the_files_whose_ids_are_still_being_recorded(standalone, user):
    first, second, _ = await verified(standalone, user, "a", "b", "without an ID")
    await standalone.sda("files", "accession", first.key, f"1-{user}")
    await first.in_state("ready")
    async with standalone.without("finalize"):
        await standalone.sda("files", "accession", second.key, f"2-{user}")
        async with visiting(standalone, "operator") as operator:
            page = await operator.text(f"/selection?action=map&scope=found&user={user}")
        result = await standalone.sda("datasets", "create", user, "--user", user)
    assert ("Make a dataset of 2 files?" in page, "Left alone: 1 verified" in page) == (True, True)
    assert "1 of its 2 files are not ready" in result.out


async def test_an_id_that_is_still_pending_is_not_taken_for_a_newer_upload_at_its_path(standalone, user):
    [older] = await verified(standalone, user, "a")
    async with standalone.without("finalize"):
        assert (await standalone.sda("files", "accession", older.key, user)).status == 0
        newer = await (await standalone.upload(user, "a")).in_state("uploaded")
        result = await standalone.sda("datasets", "create", f"set-{user}", newer["id"])
    assert (result.status, "has no accession ID" in result.err) == (2, True)


async def test_a_list_or_a_filter_names_many_and_leaves_a_refused_upload_alone(standalone, user, tmp_path):
    uploads = await uploaded(standalone, user, "a b", "c")
    plain = await Upload(standalone, user, "plain", b"text").put()
    await plain.until_event("will be rejected")
    listed = (await standalone.sda("files", "list", "--user", user, "--json")).out.encode()
    assert not any(
        each["changed"] for each in (await standalone.sda("files", "ingest", "--dry-run", "--json", stdin=listed)).json
    )
    results = (await standalone.sda("files", "ingest", "-", "--json", stdin=listed)).json
    assert {each["filepath"]: each["changed"] for each in results} == {"a b": True, "c": True, "plain": False}

    table = f"IDs of {user}\r\n\r\nUser;File Path;Accession ID\r\n{user};a b;1-{user}\r\n;;\r\n{user};c;2-{user}\r\n"
    (tmp_path / "ids.csv").write_text(table, encoding="utf-8-sig")
    assert (await standalone.sda("files", "accession", "--list", tmp_path / "ids.csv")).status == 0
    assert [(await each.in_state("ready"))["accession_id"] for each in uploads] == [f"1-{user}", f"2-{user}"]
    assert (
        "in it: 2" in (await standalone.sda("datasets", "create", user, "-", stdin=f"1-{user}\n2-{user}".encode())).out
    )


async def test_a_portal_does_the_same_through_the_api(standalone, user):
    [upload] = await uploaded(standalone, user, "a")
    dataset = f"10.1/{user}"
    async with visiting(standalone, "operator") as portal:
        assert (await portal.api("POST", "files/ingest", {"filter": {"user": user}}))[1][0]["changed"]
        _, [given] = await portal.api("POST", "files/accession", {"references": [upload.key], "accession_ids": [user]})
        assert (given["accession_id"], given["changed"]) == (user, True)
        status, made = await portal.api("POST", "datasets", {"id": dataset, "accession_ids": [user]})
        assert (status, made["status"], made["file_count"]) == (201, "registered", 1)
        assert (await portal.api("POST", f"datasets/{dataset}/release"))[1]["status"] == "released"
        assert (await portal.api("POST", "datasets", {"id": dataset, "accession_ids": []}))[0] == 400


async def test_the_manuals_commands_make_and_release_a_dataset(standalone, user, tmp_path):
    uploads = await uploaded(standalone, user, "a.bam.c4gh", "b.bam.c4gh", "c.bam.c4gh")
    with following("operator/standalone.md", tmp_path, standalone.node.env, {"alice@example.org": user}) as reader:
        await reader.run("Ingest uploads")
        await reader.run("Give them accession IDs")
        assert "released" in await reader.run("Make a dataset and release it")
        assert "deprecated" in await reader.run("Withdraw a dataset")
    ids = [(await upload.in_state("ready"))["accession_id"] for upload in uploads]
    assert (ids[:2], ids[2][:5]) == (["aa-File-v5y9hk", "aa-File-x2k8pq"], "File-")


async def test_an_automatic_node_takes_an_upload_to_ready_by_itself(standalone, user):
    async with standalone.changed("interceptor", SDA_STANDALONE_AUTOMATIC="true", SDA_STANDALONE_ID_PREFIX="aa-"):
        good, bad = await standalone.upload(user), await Upload(standalone, user, "bad", os.urandom(99)).put()
        assert (await good.in_state("ready"))["accession_id"].startswith("aa-")
        await bad.in_state("rejected")

        folder = standalone.node.path / "inbox" / user
        async with standalone.without("ingest"):
            early = await standalone.upload(user, "x.tmp")
            await early.in_state("uploaded")
            for old, new in (("x.tmp", "x.c4gh"), (good.filepath, "renamed when ready")):
                (folder / old).rename(folder / new)
        early.filepath = "x.c4gh"
        await early.in_state("ready")
        ready = (await standalone.sda("files", "list", "--user", user, "--state", "ready", "--json")).json
        assert sorted(file["filepath"] for file in ready) == [good.filepath, "x.c4gh"]


async def test_a_federated_node_refuses_orders_and_own_ids_whatever_the_shell_says(posix, user, dataset):
    upload = await posix.announced(user)
    for command in (
        ("files", "ingest", upload.key),
        ("files", "accession", upload.key, "EGAF00000000001"),
        ("datasets", "create", dataset, upload.key),
        ("datasets", "release", dataset),
        ("datasets", "deprecate", dataset),
    ):
        result = await posix.sda(*command, SDA_STANDALONE="true")
        assert (result.status, "This node is federated" in result.err) == (2, True)
    async with visiting(posix, "operator") as portal:
        assert (await portal.api("POST", "files/ingest", {"references": [upload.key]}))[0] == 409
    await upload.verified()
    await upload.send("accession", accession_id="aa-File-v5y9hk")
    assert "accession_id" in (await upload.expect("error"))["reason"]
    letter = await posix.database.fetchval(
        "SELECT id FROM tasks WHERE status = 'dead' AND position($1 IN body) > 0", user.encode()
    )
    await posix.sda("dead-letters", "discard", letter)
    await upload.completed()

    settings = posix.node.daemon("interceptor", SDA_STANDALONE="true", SDA_HTTP_PORT="0").environment
    result = await forked("interceptor", env=settings)
    assert (result.status, "the database is that of a federated node" in result.err) == (2, True)
