import pytest

from sda_common.actions import selection
from sda_common.reports import lookup, users
from sda_common.reports.lookup import Filter, NotFound
from tests.harness.dashboard import visiting

UPLOADS = ["ann@example.org/Run_1/Åsa.BAM", "joanna@example.org/run-1/100%.bam", "Örjan@example.org/x(1)"]


@pytest.fixture
async def filled(workbench):
    for path in UPLOADS:
        await workbench.announced(*path.split("/", 1))
    return workbench


async def test_a_search_ignores_letter_case_and_finds_users_too(filled):
    for wanted, numbers in [
        (Filter(path="åSA.bam"), [0]),
        (Filter(path="A\u030aSA"), [0]),
        (Filter(path="RUN"), [0, 1]),
        (Filter(path="run_1"), [0]),
        (Filter(path="0%.B"), [1]),
        (Filter(path="x(1"), [2]),
        (Filter(path=".*"), []),
        (Filter(path="öRJAN@Example.org"), [2]),
        (Filter(user="ann@example.org"), [0]),
        (Filter(user=" ANN@example.org"), [0]),
        (Filter(user="ANN"), [0, 1]),
        (Filter(user="örjan"), [2]),
        (Filter(user="nobody"), []),
        (Filter(user="\0"), []),
    ]:
        found = await lookup.list_files(filled.database, wanted)
        assert sorted(UPLOADS.index(file.inbox_path) for file in found) == numbers, wanted


async def test_an_action_takes_a_whole_name_and_a_cancel_keeps_to_the_letter_case(filled):
    assert await selection.matching(filled.database, Filter(user="ann")) == []
    assert len(await selection.matching(filled.database, Filter(user="ANN@example.org"))) == 1
    for options, cancelled in [(["--user", "ANN@example.org"], []), (["--path", "run"], ["run-1/100%.bam"])]:
        assert [
            each["filepath"] for each in (await filled.sda("files", "cancel", *options, "--json")).json
        ] == cancelled


async def test_a_user_is_shown_by_any_part_of_the_name_that_no_other_has(filled):
    await filled.ready("joanna@example.org", "second")
    shown = (await filled.sda("users", "show", "JOANNA", "--json")).json
    assert [(each["state"], each["files"]) for each in shown["states"]] == [("uploaded", 1), ("ready", 1)]
    assert [item["kind"] for item in shown["inbox"]] == ["waiting", "kept"]
    assert "No logins" in (await filled.sda("users", "show", "joanna")).out
    with pytest.raises(NotFound, match="2 users match ann"):
        await users.report(filled.database, "ann")
    assert [each["name"] for each in (await filled.sda("users", "list", "ÖR", "--json")).json] == ["Örjan@example.org"]


async def test_a_submitters_name_is_not_a_search_for_others(posix, user):
    await posix.announced(f"jo{user}", "private")
    (posix.node.path / "inbox" / f"jo{user}" / "private.part").write_bytes(b"x")
    async with visiting(posix, "submitter", user) as submitter, visiting(posix, "viewer") as viewer:
        for query in ("", f"?user={user}", f"?user=jo{user}", "?path=private"):
            assert await submitter.api("GET", f"files{query}") == (200, [])
            assert await submitter.api("GET", f"unfinished{query}") == (200, [])
        assert f"jo{user}" not in await submitter.text(f"/files?q={user[:6]}")
        assert f'href="/users/jo{user.replace("@", "%40")}"' in await viewer.page(f"/files?q={user.upper()}")
