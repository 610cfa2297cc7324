"""A file that has had an accession ID outlives every cancel. Only an operator erases it."""

import pytest

from tests.harness.exports import exported_plaintext
from tests.harness.waiting import eventually
from tests.mapper.test_datasets import ready, state_of


async def has_header(upload):
    query = "SELECT true FROM headers JOIN files ON id = file_id WHERE inbox_path = $1"
    return bool(await upload.rig.database.fetchval(query, upload.key))


async def test_a_cancelled_file_keeps_its_body_and_a_later_mapping_brings_it_back(either, user, dataset):
    [upload] = await ready(either, user, "a")
    await upload.send("cancel")
    await upload.in_state("cancelled")
    assert await upload.tasks("discard") == []

    await either.central.order("mapping", dataset, [upload])

    await upload.until_event("inbox copy removed")
    assert await state_of(either, dataset) == ("registered", ["a"])
    assert await exported_plaintext(either, upload.accession_id) == upload.plaintext


async def test_erasing_shows_asks_removes_every_copy_and_the_header_and_is_recorded(either, user):
    erased, spared = await ready(either, user, "erased", "spared")
    command = ("files", "erase", erased.accession_id, "--reason", "consent withdrawn")

    for answer in (b"no\n", b""):
        declined = await either.sda(*command, stdin=answer)
        assert declined.status == 2
    assert all([await erased.body_key(name) in declined.out for name in ("archive", "backup")])
    await erased.in_state("ready")

    assert (await either.sda(*command, stdin=b"yes\n")).status == 0

    assert (await erased.bodies(), await erased.bodies("backup"), await has_header(erased)) == (set(), set(), False)
    assert await exported_plaintext(either, spared.key) == spared.plaintext
    shown = (await either.sda("files", "show", erased.key, "--json")).json
    assert (shown["state"], bool(shown["erased_at"]), shown["copies"]) == ("cancelled", True, [])
    [action] = [each for each in (await either.sda("actions", "--json")).json if shown["id"] in each["target"]]
    assert (action["action"], action["target"]) == ("erase file", f"{shown['id']}: consent withdrawn")


async def test_an_erased_file_comes_back_by_no_mapping_and_no_catalog(posix, user, dataset, tmp_path):
    [upload] = await ready(posix, user, "a")
    await posix.sda("catalog", "backup", "-o", tmp_path / "catalog")
    await posix.sda("files", "erase", upload.key, "--reason", "test", "--yes")

    await posix.sda("catalog", "restore", tmp_path / "catalog")
    await posix.central.order("mapping", dataset, [upload])

    await eventually(lambda: posix.database.fetch("SELECT FROM tasks WHERE reason LIKE '%' || $1", upload.accession_id))
    assert ((await upload.rows())[0]["state"], await has_header(upload)) == ("cancelled", False)
    await posix.central.order("mapping", dataset, [])


async def test_a_copy_in_a_storage_that_is_away_goes_when_that_is_back(posix, user):
    [upload] = await ready(posix, user, "a")
    with posix.unmounted("backup"):
        result = await posix.sda("files", "erase", upload.key, "--reason", "test", "--yes", "--wait", "0", "--json")
        assert result.status == 1
        assert "backup" in [copy["storage"] for copy in result.json[0]["remaining"]]

    async def is_gone():
        return not await upload.bodies("backup")

    await eventually(is_gone)
    await posix.until_ready()


@pytest.mark.parametrize("reason", ["a reason", " "])
async def test_nothing_is_erased_without_a_reason_or_if_any_file_is_in_a_dataset(posix, user, dataset, reason):
    free, mapped = await ready(posix, user, "free", "mapped")
    await posix.central.order("mapping", dataset, [mapped])
    await mapped.until_event("mapped")
    references = [free.key, mapped.key] if reason.strip() else [free.key]

    assert (await posix.sda("files", "erase", *references, "--reason", reason, "--yes")).status == 2

    assert await has_header(free)
    assert await has_header(mapped)
