import hashlib
import io
import json
import re
from uuid import uuid4

import pytest

from tests.api.test_api import PUBLIC, call
from tests.harness.journey import Upload
from tests.harness.uploads import encrypt, key_pair
from tests.harness.waiting import eventually


async def settled(http, token, job):
    async def look():
        _, report = await call(http, "GET", f"/api/jobs/{job['id']}", token)
        return "pending" not in report["stages"] and report

    return await eventually(look)


async def test_a_wrong_key_shows_before_any_trigger(posix, http, submitter, user):
    upload = await Upload(posix, user, "a", encrypt(b"text", key_pair()[1])).put()
    await upload.until_event("will be rejected")

    _, file = await call(http, "GET", f"/api/files/{upload.key}", submitter)
    assert (file["state"], file["error_code"]) == ("uploaded", "wrong_key")
    assert "not encrypted for this node's key" in file["reason"]
    assert not upload.received("error")
    given = {"filepath": "a", "sha256": hashlib.sha256(upload.content).hexdigest()}
    _, job = await call(http, "POST", "/api/jobs", submitter, json=given)

    async def failures():
        return (await call(http, "GET", f"/api/jobs/{job['id']}/failed", submitter))[1]["files"]

    assert await eventually(failures) == [{"filepath": "a"}]  # encrypted again, it will have another checksum
    await upload.send("ingest")
    await upload.expect("error")


async def test_a_job_tells_each_files_stage_and_gives_its_failures_back(posix, http, submitter, user):
    good, summed, wrong_sha, wrong_md5 = [await posix.upload(user, name) for name in ("good", "summed", "sha", "md5")]
    sums = {kind: hashlib.new(kind, summed.content).hexdigest() for kind in ("sha256", "md5")}
    failing = [
        {"filepath": "sha", "sha256": sums["sha256"]},
        {"filepath": "md5", "md5": sums["md5"]},
        {"filepath": "absent"},
        {"filepath": "../elsewhere"},
    ]
    files = ["/good", {"filepath": "summed", **{kind: value.upper() for kind, value in sums.items()}}, *failing]

    status, job = await call(http, "POST", "/api/jobs", submitter, json={"files": files})

    assert (status, job["user"], job["done"]) == (202, user, False)
    report = await settled(http, submitter, job)
    codes = [None, None, "checksum_mismatch", "checksum_mismatch", "not_found", "bad_request"]
    assert [file["error_code"] for file in report["files"]] == codes
    for upload in (good, summed):
        await upload.ready()
        assert len(upload.received("inbox")) == 1
    report = await settled(http, submitter, job)
    assert (report["stages"], report["done"]) == ({"ready": 2, "refused": 4}, True)
    assert report["files"][0]["accession_id"] == good.accession_id

    _, again = await call(http, "GET", f"/api/jobs/{job['id']}/failed", submitter)
    assert again["files"] == failing
    for upload in (wrong_sha, wrong_md5):
        await Upload(posix, user, upload.filepath, summed.content).put()
    _, second = await call(http, "POST", "/api/jobs", submitter, json=again)
    assert (await settled(http, submitter, second))["stages"] == {"uploaded": 2, "refused": 2}


async def test_submitting_a_cancelled_upload_announces_it_again(posix, http, submitter, user):
    upload = await posix.announced(user)
    await upload.verified()
    await upload.send("cancel")
    await upload.in_state("cancelled")
    await call(http, "POST", "/api/jobs", submitter, json={"filepath": upload.filepath})
    await upload.expect("inbox", count=2)


async def test_a_file_that_has_been_archived_and_cleared_is_not_missing(posix, http, submitter, user, dataset):
    await (upload := await posix.announced(user)).ready()
    await posix.central.order("mapping", dataset, [upload])
    await upload.until_event("inbox copy removed")
    files = [
        upload.filepath,
        {"filepath": upload.filepath, "sha256": "0" * 64},
        {"filepath": upload.filepath, "md5": "0" * 32},
    ]
    _, job = await call(http, "POST", "/api/jobs", submitter, json={"files": files})
    assert [file["stage"] for file in (await settled(http, submitter, job))["files"]] == ["ready", "refused", "refused"]


async def test_the_same_key_gives_the_same_job_and_the_body_is_kept_as_it_came(posix, http, submitter):
    key, body = {"Idempotency-Key": "one"}, b'\xef\xbb\xbf{ "filepath": "a" }\r\n'
    _, first = await call(http, "POST", "/api/jobs", submitter, data=body, headers=key)
    _, second = await call(http, "POST", "/api/jobs", submitter, json={"files": ["a"]}, headers=key)
    assert first["id"] == second["id"]
    assert await posix.database.fetchval("SELECT body FROM jobs WHERE id = $1", first["id"]) == body
    assert (await call(http, "POST", "/api/jobs", submitter, json={"files": ["b"]}, headers=key))[0] == 409


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("{", "Invalid JSON"),
        ({"files": []}, "at least 1"),
        ({"files": ["a"] * 100_001}, "at most 100000"),
        ({"files": ["a", {"filepath": "b", "sha256": "1"}]}, "files.1.sha256"),
        ({"files": ["a\0"]}, "NUL"),
        ({"filepath": "a", "checksum": "1"}, "checksum"),
    ],
    ids=range(6),
)
async def test_an_invalid_submission_says_why_and_makes_no_job(http, submitter, body, complaint):
    data = io.BytesIO((body if isinstance(body, str) else json.dumps(body)).encode())
    status, answer = await call(http, "POST", "/api/jobs", submitter, data=data)
    assert (status, complaint in answer["detail"]) == (422, True), answer
    assert (await call(http, "GET", "/api/jobs", submitter))[1] == []


async def test_to_a_submitter_nothing_of_another_user_exists(posix, http, submitter, operator, user):
    own, theirs = await posix.upload(user), await posix.upload(stranger := f"stranger-{uuid4().hex}", "hidden")
    row, _ = await theirs.ready(), await own.in_state("uploaded")
    _, job = await call(http, "POST", "/api/jobs", operator, json={"user": stranger, "filepath": "hidden"})
    await call(http, "POST", "/login", data={"token": submitter})

    references = row["id"], theirs.accession_id, row["correlation_id"], theirs.key, f"{user}/../{theirs.key}"
    paths = [f"/api/files/{str(each).replace('..', '%2E%2E')}" for each in references]
    paths += [f"/files/{row['id']}", f"/jobs/{job['id']}", f"/api/jobs/{job['id']}", f"/api/jobs/{job['id']}/failed"]
    assert {(await call(http, "GET", path, submitter))[0] for path in paths} == {404}
    lists = ["/api/files", f"/api/files?user={stranger}", "/api/jobs", "/jobs", "/files?q=hidden"]
    for path in [*lists, f"/files?q={theirs.accession_id}"]:
        status, shown = await call(http, "GET", path, submitter)
        assert (status, stranger in str(shown)) == (200, False), path
    assert own.filepath in (await call(http, "GET", "/files"))[1]
    assert (await call(http, "POST", "/api/jobs", submitter, json={"user": stranger, "filepath": "hidden"}))[0] == 403

    _, schema = await call(http, "GET", "/api/openapi.json", submitter)
    for path, item in schema["paths"].items():
        is_theirs = path in PUBLIC or re.match("/api/(jobs|sources|log|s3-credentials|unfinished|files($|/{))", path)
        for method in () if is_theirs else item:
            assert (await call(http, method, re.sub("{.*?}", str(uuid4()), path), submitter))[0] == 403, path
    for path in ("/stuck", "/datasets", "/datasets/EGAD1", "/archive", "/dead-letters"):
        assert (await call(http, "GET", path))[0] == 403


async def test_a_submitter_is_not_shown_the_nodes_own_troubles(posix, http, submitter, user):
    upload = await posix.upload(user)
    await upload.verified()
    failure = "state = 'failed', error_code = 'attempts_exhausted', reason = '/inner/path'"
    await posix.database.execute(f"UPDATE files SET {failure} WHERE inbox_path = $1", upload.key)
    for path in ("/api/files", f"/api/files/{upload.key}"):
        shown = str((await call(http, "GET", path, submitter))[1])
        assert ("need do nothing" in shown, "/inner" in shown, "exhausted" in shown) == (True, False, False)
    await posix.sda("files", "cancel", upload.key)


async def test_the_command_submits_watches_and_submits_the_failures_again(posix, submitter, user):
    token = {"SDA_API_TOKEN": submitter, "SDA_API_TOKEN_FILE": ""}
    await (upload := await posix.upload(user)).ready()

    watched = await posix.sda("submit", upload.filepath, "later", "--watch", "--json", **token)
    assert (watched.status, [file["stage"] for file in watched.json["files"]]) == (1, ["ready", "refused"])

    await (later := await posix.upload(user, "later")).ready()
    failures = (await posix.sda("jobs", "failed", watched.json["id"], **token)).out.encode()
    job_id = (await posix.sda("submit", "--list", "-", stdin=failures, **token)).out.strip()
    shown = await posix.sda("jobs", "show", job_id, "--watch", **token)
    assert (shown.status, later.accession_id in shown.out) == (0, True)
    assert "in the clear" in (await posix.sda("jobs", "list", SDA_API_URL="http://node.invalid")).err
