import asyncio
import re
from uuid import uuid4

from api.access import Visit
from api.application import application
from tests.harness.dashboard import visiting
from tests.harness.journey import Upload
from tests.harness.uploads import checksums
from tests.harness.waiting import eventually

FOR_UPLOADERS = re.compile("/(login|logout|oidc|upload|files|files/{file_id}|jobs.*|oidc/login|upload/.*|)")
FILLED_IN = {"action": ["retry", "cancel", "replay", "discard", "release", "ingest", "map"], "sha256": ["0" * 64]}


def routes(method):
    """Of the dashboard, apart from those that are for uploaders too."""
    app = application(None, dict)
    every = [
        route for part in app.routes for route in getattr(getattr(part, "original_router", None), "routes", [part])
    ]
    pages = [route.path for route in every if method in getattr(route, "methods", ()) and not route.include_in_schema]
    return [path for path in pages if not (FOR_UPLOADERS.fullmatch(path) or path.startswith("/api/"))]


def addresses(path):
    name = next((name for name in FILLED_IN if f"{{{name}}}" in path), None)
    filled = [path.replace(f"{{{name}}}", value) for value in FILLED_IN.get(name, [""])]
    return [re.sub("{.*?}", str(uuid4()), each) for each in filled]


async def test_a_viewer_can_change_nothing_and_a_submitter_sees_none_of_it(posix, user):
    assert {"/inbox", "/users/{name:path}", "/report.csv", "/actions"} < set(routes("GET"))
    assert {"/inbox/removal", "/selection/{action}", "/datasets"} < set(routes("POST"))
    async with visiting(posix, "viewer") as viewer, visiting(posix, "submitter", user) as submitter:
        for visitor in (viewer, submitter):
            secret = next(cookie.value for cookie in visitor.http.cookie_jar)
            csrf = {"csrf": Visit(None, None, secret).csrf}
            for address in (each for path in routes("POST") for each in addresses(path)):
                assert (await visitor.request("POST", address, data=csrf))[0] == 403, address
        for address in (each for path in routes("GET") for each in addresses(path)):
            assert (await submitter.request("GET", address))[0] == 403, address
        for path in ("users", f"users/{user}", "inbox", "logins", "report", "actions"):
            assert (await submitter.api("GET", path))[0] == 403
        await posix.announced(user)
        for path in (f"/files?user={user}", f"/inbox?user={user}", f"/users/{user}"):
            assert not re.search('/selection|/removal|type="checkbox"', await viewer.page(path))


async def rejected_uploads(rig, user, count):
    uploads = [await Upload(rig, user, f"bad-{number}", b"plain").announced() for number in range(count)]
    for upload in uploads:
        await upload.send("ingest")
        await upload.expect("error")
    return uploads


async def test_a_form_acts_on_the_files_that_it_counted_and_once_however_often_it_is_sent(posix, user):
    uploads = await rejected_uploads(posix, user, 3)
    await (await posix.announced(user, "good")).ready()
    async with visiting(posix, "operator") as operator:
        page = f"/selection?action=retry&scope=found&user={user}"
        assert "Retry 3 files?" in await operator.text(page)
        address, fields = await operator.form(page, "/selection")
        late = await Upload(posix, user, "late", b"plain").announced()
        await late.send("ingest")
        await late.expect("error")

        answers = await asyncio.gather(*(operator.request("POST", address, data=fields) for _ in range(3)))
        assert [(status, "Done for 3 of 3 files" in text) for status, text in answers] == [(200, True)] * 3
        for upload in uploads:
            await upload.expect("error", count=2)
        assert [(await each.events()).count("retry") for each in (*uploads, late)] == [1, 1, 1, 0]
        assert (await operator.text(f"/actions?q={operator.name}")).count("retry file") == 3


async def test_files_are_chosen_by_their_cause_and_a_letter_tells_who_settled_it(posix, user):
    uploads = [await posix.announced(user, name) for name in ("a", "b")]
    for upload in uploads:
        await upload.verified()
        await upload.send("accession", decrypted_checksums=checksums(b"other"))
    first, second = [(await eventually(lambda: each.tasks("accession", "dead")))[0]["id"] for each in uploads]  # noqa: B023

    chosen = (await posix.sda("files", "cancel", "--cause", "accession_conflict", "--dry-run", "--json")).json
    assert [each["filepath"] for each in chosen if each["user"] == user] == ["a", "b"]
    async with visiting(posix, "operator") as operator:
        assert f"{user}/ b" in await operator.text("/selection?action=cancel&cause=accession_conflict")
        address, fields = await operator.form(f"/dead-letters/{first}", "/replay")
        assert (await operator.request("POST", address, data=fields))[0] == 200
        await eventually(lambda: uploads[0].tasks("accession", "dead"))
        assert (await posix.sda("dead-letters", "discard", first)).status == 0
        assert (await operator.request("POST", address, data=fields | {"from": "another tab"}))[0] == 200
        await operator.api("POST", "files/cancel", {"references": [uploads[1].key]})

        story = (await posix.sda("dead-letters", "show", first, "--json")).json["story"]
        assert [step["what"] for step in story] == ["added", "given up", "replayed", "given up", "discarded"]
        assert story[2]["actor"] == f"token {operator.name}"
        assert f"token {operator.name} closed with: cancel file" in await operator.text(f"/dead-letters/{second}")
        assert str(first) in await operator.page("/dead-letters?settled=true")
    assert "it was discarded by" in (await posix.sda("dead-letters", "replay", first)).err
    await posix.sda("files", "cancel", "--user", user)


async def test_a_letters_page_has_its_whole_body(posix, dataset):
    listed = [f"EGAF{number:011}" for number in range(6000)]
    correlation_id = await posix.central.send(
        {"type": "mapping", "dataset_id": dataset, "accession_ids": [*listed, "<b>"]}
    )
    query = "SELECT id FROM tasks WHERE correlation_id = $1 AND status = 'dead'"
    letter = await eventually(lambda: posix.database.fetchval(query, correlation_id))
    async with visiting(posix, "viewer") as viewer:
        assert f"{listed[-1]}&#34;,&#34;&lt;b&gt;" in await viewer.page(f"/dead-letters/{letter}")
    await posix.sda("dead-letters", "discard", letter)


async def test_a_removal_in_the_dashboard_is_for_one_user(posix, user):
    for name in (f"a{user}", f"b{user}"):
        await posix.announced(name)
    async with visiting(posix, "operator") as operator:
        status, text = await operator.request("GET", f"/inbox/removal?user={user}")
        assert (status, "matches several users" in text) == (400, True)
        assert "Remove 1 upload?" in await operator.text(f"/inbox/removal?user=a{user}")


async def test_a_removal_takes_no_upload_that_its_page_did_not_count(posix, user):
    counted, on_its_way = await posix.announced(user, "counted"), await posix.announced(user, "on its way")
    await on_its_way.verified()
    async with visiting(posix, "operator") as operator:
        address, fields = await operator.form(f"/inbox/removal?user={user}", "/inbox/removal")
        await on_its_way.send("cancel")
        await on_its_way.in_state("cancelled")
        status, text = await operator.request("POST", address, data=fields)

    assert (status, "Nothing was removed" in text) == (400, True)
    assert [posix.inbox.exists(each.key) for each in (counted, on_its_way)] == [True, True]
