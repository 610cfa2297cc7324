"""A whole node with a folder and a bucket as its archives."""

import signal

import pytest

from tests.conftest import IMPATIENT
from tests.harness.exports import exported_plaintext
from tests.harness.rig import rigged
from tests.harness.waiting import eventually
from tests.mapper.test_datasets import ready


@pytest.mark.slow
async def test_a_move_from_a_bucket_to_a_folder_and_back_outlasts_a_killed_janitor(tmp_path, user):
    settings = IMPATIENT | {"SDA_ARCHIVE_2_LOCATION": str(tmp_path / "second")}
    async with rigged(tmp_path / "node", storage={"archive": "s3"}, settings=settings) as rig:
        uploads = await ready(rig, user, *"abcdefgh")
        uploads.append(await rig.announced(user, "large", 40 * 2**20))
        await uploads[-1].ready()

        async def kill_the_janitor():
            await eventually(lambda: rig.database.fetch("SELECT FROM tasks WHERE kind = 'move' AND lease IS NOT NULL"))
            rig.supervisor.send("janitor", signal.SIGKILL)

        rig.central.spawn(kill_the_janitor())
        for source, target in (("archive", "archive-2"), ("archive-2", "archive")):
            result = await rig.sda("storage", "move", "--from", source, "--to", target, "--json")
            assert (result.status, result.json["moved"], rig.storage(source).scan().entries) == (0, 9, [])
            assert [await exported_plaintext(rig, each.key) for each in uploads] == [each.plaintext for each in uploads]

        async def health_is(wanted):
            listed = (await rig.sda("storage", "list", "--json")).json
            return {each["name"]: each["health"] for each in listed if each["role"] == "archive"} == wanted

        await eventually(lambda: health_is({"archive": "ok", "archive-2": "ok"}))
        (tmp_path / "second").rename(tmp_path / "away")
        await eventually(lambda: health_is({"archive": "ok", "archive-2": "away"}))
        await ready(rig, user, "while it is away")
        doctor = await rig.sda("doctor")
        assert (doctor.status, "cannot use the archive-2" in doctor.out) == (1, True)
