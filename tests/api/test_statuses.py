"""A file has one status, whichever page or command shows it."""

import html
import re

import pytest

from tests.api.test_api import call
from tests.harness.journey import Upload
from tests.harness.uploads import encrypt, key_pair
from tests.harness.waiting import eventually


@pytest.fixture
def shown(posix, http, submitter):
    """Waits for a status, requires it everywhere, and returns the file as the API has it."""

    async def everywhere(file_id, status):
        async def report():
            _, file = await call(http, "GET", f"/api/files/{file_id}", submitter)
            return file["status"] == status and file

        file = await eventually(report)
        await call(http, "POST", "/login", data={"token": submitter})
        row = re.search(
            f'<tr[^>]*>\\s*<td>\\s*<a class="path" href="/files/{file_id}".*?</tr>',
            (await call(http, "GET", "/files"))[1],
            re.S,
        )[0]
        for text in (row, (await call(http, "GET", f"/files/{file_id}"))[1].partition("Timeline")[0]):
            assert re.search(r'class="badge (\w+)"', text)[1] == status
            assert file["summary"] in html.unescape(text)
            assert ("pload it again" in text) == (status in ("refused", "rejected"))
        _, listed = await call(http, "GET", f"/api/files?status={status}", submitter)
        assert str(file_id) in [each["id"] for each in listed]
        assert re.search(f"Status +{status}", (await posix.sda("files", "show", file_id)).out)
        return file

    return everywhere


async def submitted(http, token, *files):
    _, job = await call(http, "POST", "/api/jobs", token, json={"files": files})

    async def checked():
        _, report = await call(http, "GET", f"/api/jobs/{job['id']}", token)
        return not report["unchecked"] and report

    return await eventually(checked)


async def test_a_good_file_says_whose_turn_it_is_and_its_job_when_it_has_finished(posix, http, submitter, shown, user):
    upload = await posix.announced(user, "Run/A")
    await posix.announced(user, "run/b")
    job = await submitted(http, submitter, upload.filepath)
    file_id = job["files"][0]["file_id"]
    assert (job["finished_at"], "to be submitted at Central EGA: 1" in job["summary"]) == (None, True)
    assert (await shown(file_id, "uploaded"))["turn"] == "uploader"
    await upload.verified()
    assert (await shown(file_id, "verified"))["turn"] == "Central EGA"
    await upload.completed()
    ready = await shown(file_id, "ready")

    _, job = await call(http, "GET", f"/api/jobs/{job['id']}", submitter)
    assert (ready["turn"], job["finished_at"]) == (None, ready["state_since"])
    assert "Finished at" in (await call(http, "GET", f"/jobs/{job['id']}"))[1]

    both = await submitted(http, submitter, upload.filepath, "run/b")
    for text, paths in {"n/a": ["Run/A"], "RUN": ["Run/A", "run/b"], "%": []}.items():
        _, found = await call(http, "GET", f"/api/jobs/{both['id']}", submitter, params={"path": text})
        assert [each["filepath"] for each in found["files"]] == paths


async def test_a_wrong_checksum_shows_on_the_file_until_it_is_uploaded_again(posix, http, submitter, shown, user):
    upload = await posix.announced(user)
    old = (await upload.rows())[0]["id"]
    job = await submitted(http, submitter, {"filepath": upload.filepath, "sha256": "0" * 64})
    assert "differs" in (await shown(old, "refused"))["summary"]
    assert job["statuses"] == {"refused": 1}

    await posix.announced(user)
    new = (await upload.rows())[-1]["id"]
    assert (await shown(old, "replaced"))["newer_upload"] == str(new)
    assert (await shown(new, "uploaded"))["newer_upload"] is None
    assert (await call(http, "GET", f"/api/jobs/{job['id']}", submitter))[1]["statuses"] == {"replaced": 1}


async def test_only_the_right_checksum_ends_a_refusal_and_the_trigger_does_not_hide_it(
    posix, http, submitter, shown, user
):
    upload = await posix.announced(user)
    [row], wrong = await upload.rows(), {"filepath": upload.filepath, "sha256": "0" * 64}
    for entry, status in [
        (wrong, "refused"),
        (upload.filepath, "refused"),
        (wrong | {"sha256": row["announced_sha256"]}, "uploaded"),
    ]:
        await submitted(http, submitter, entry)
        await shown(row["id"], status)
    await submitted(http, submitter, wrong)
    await upload.ready()
    assert "differs from the checksum" in (await shown(row["id"], "ready"))["summary"]


async def test_the_upload_that_counts_is_the_one_whose_bytes_the_inbox_has(posix, http, submitter, shown, user):
    first = await posix.announced(user)
    ready = await first.ready()
    await posix.announced(user)
    assert "uploaded again" in (await shown(ready["id"], "ready"))["summary"]
    await first.put()
    await shown((await first.rows())[-1]["id"], "replaced")
    _, at_the_path = await call(http, "GET", f"/api/files/{first.filepath}", submitter)
    assert (at_the_path["id"], at_the_path["newer_upload"]) == (str(ready["id"]), None)


async def test_a_file_for_the_wrong_key_is_refused_then_rejected_then_replaced(posix, shown, user):
    upload = await Upload(posix, user, "a", encrypt(b"text", key_pair()[1])).announced()
    file_id = (await upload.rows())[0]["id"]
    assert "not encrypted for this node's key" in (await shown(file_id, "refused"))["summary"]
    await upload.send("ingest")
    await shown(file_id, "rejected")
    await posix.announced(user, "a")
    await shown(file_id, "replaced")


async def test_a_file_is_not_called_uploaded_before_its_header_has_been_opened(posix, shown, user):
    async with posix.without("ingest"):
        [row] = await (await posix.announced(user)).rows()
        assert (await shown(row["id"], "checking"))["turn"] == "node"
    await shown(row["id"], "uploaded")


async def test_a_half_uploaded_file_shows_for_its_user_until_it_is_finished(posix, http, submitter, user):
    upload = await posix.upload(user, "run/.sda-unfinished/a")
    await posix.upload(f"x{user}", "theirs.part")

    async def unfinished():
        return [(each["filepath"], each["size"]) for each in (await call(http, "GET", "/api/unfinished", submitter))[1]]

    assert await eventually(unfinished) == [("run/a", len(upload.content))]
    assert "is unfinished" in (await call(http, "GET", "/api/files/run/a", submitter))[1]["detail"]
    await call(http, "POST", "/login", data={"token": submitter})
    assert 'class="badge unfinished"' in (await call(http, "GET", "/files"))[1]
    assert "It holds 1.2 kB" in (await call(http, "GET", "/upload"))[1]

    (posix.node.path / "inbox" / upload.key).rename(posix.node.path / "inbox" / user / "run/a")
    await posix.central.expect(user, "run/a", "files.inbox")
    assert await unfinished() == []
