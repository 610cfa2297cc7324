from uuid import uuid4

import pytest

from sda import output
from tests.harness.journey import Upload
from tests.harness.uploads import checksums


async def test_a_file_is_found_by_any_reference(posix, user):
    upload = await posix.upload(user, "run/a.c4gh")
    announcement = (await upload.expect("inbox")).correlation_id
    row = await upload.ready()

    for reference in (row["id"], upload.accession_id, announcement, upload.key):
        shown = (await posix.sda("files", "show", reference, "--json")).json
        assert shown["id"] == str(row["id"])
    assert (shown["user"], shown["filepath"], shown["state"]) == (user, "run/a.c4gh", "ready")
    assert (shown["accession_id"], shown["reason"]) == (upload.accession_id, None)
    assert [shown["decrypted_sha256"], shown["decrypted_md5"]] == [
        each["value"] for each in checksums(upload.plaintext)
    ]
    assert shown["timeline"][2]["detail"].startswith("upload, ")
    assert [(moment["kind"], moment["what"]) for moment in shown["timeline"]] == [
        ("event", "uploaded"),
        ("sent", "precheck"),
        ("sent", "files.inbox"),
        ("received", "ingest"),
        ("sent", "ingest"),
        ("event", "submitted"),
        ("event", "archived"),
        ("sent", "archived"),
        ("event", "verified"),
        ("sent", "files.verified"),
        ("received", "accession"),
        ("sent", "accession"),
        ("event", "backed up"),
        ("event", "ready"),
        ("sent", "files.completed"),
    ]


async def test_an_unknown_reference_is_a_one_line_error(posix):
    result = await posix.sda("files", "show", "no/such-file")
    assert (result.status, result.out) == (2, "")
    assert result.err.startswith("sda: No file matches no/such-file.")


async def test_the_list_is_filtered_and_gives_reasons(workbench, user):
    await workbench.ready(user, "good")
    await workbench.order("ingest", await Upload(workbench, user, "bad", b"plain").put())

    listed = (await workbench.sda("files", "list", "--user", user, "--json")).json
    assert [(file["filepath"], file["state"]) for file in listed] == [("bad", "rejected"), ("good", "ready")]
    assert "not a Crypt4GH file" in listed[0]["reason"]
    assert (await workbench.sda("files", "list", "--user", user, "--state", "ready", "--json")).json == listed[1:]


async def test_an_uploaders_text_is_shown_and_not_obeyed(posix, user):
    upload = await posix.upload(user, "[red]a\x1b]0;title\x07\u202e:smile:\n")
    row = await upload.in_state("uploaded")
    for command in (("list", "--user", user), ("show", row["id"])):
        assert r"[red]a\x1b]0;title\x07\u202e:smile:\n" in (await posix.sda("files", *command)).out


async def test_every_character_of_a_path_filter_stands_for_itself(workbench, user):
    for name in ("a_b", "a%b", "a\\b", "aXb", "a.b", "åäö"):
        await workbench.announced(user, name)
    for part, name in {"a_b": "a_b", "%": "a%b", "a\\": "a\\b", "/AxB": "aXb", "a.b": "a.b", "ÅÄÖ": "åäö"}.items():
        listed = (await workbench.sda("files", "list", "--user", user, "--path", part, "--json")).json
        assert [file["filepath"] for file in listed] == [name]


@pytest.mark.parametrize("width", [60, 80, 120])
def test_an_id_stays_whole_on_a_narrow_terminal(monkeypatch, width):
    monkeypatch.setattr(output.console, "width", width)
    with output.console.capture() as printed:
        output.print_table(["ID", "User", "Path"], [(file_id := uuid4(), "u" * 50, "p" * 200)], "")
    assert str(file_id) in printed.get()
    assert printed.get().count("p") == 200
