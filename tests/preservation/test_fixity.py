import asyncio
import errno
import os
import time
from functools import partial

import pytest

from janitor import fixity_schedule
from sda_common.errors import SettingError
from sda_common.storage import bodies, load_storage
from tests.harness.journey import stream
from tests.harness.uploads import flip
from tests.harness.waiting import eventually

HARMS = {"flip": lambda body: flip(body, 500), "truncate": lambda body: body[:-1], "delete": lambda body: None}


def put(storage, key, content):
    if content is None:
        storage.delete(key)
    else:
        storage.write(key, len(content), stream(content))


async def archived(rig, user, name="a"):
    upload = await rig.announced(user, name)
    await upload.ready()
    return upload, await upload.body()


async def overwrite(upload, storage, content):
    put(upload.rig.storage(storage), await upload.body_key(storage), content)


async def both_copies(upload):
    return await upload.body("archive"), await upload.body("backup")


async def holds_only_the_newest_copy(upload, storage):
    return await upload.bodies(storage) == {await upload.body_key(storage)}


async def test_each_kind_of_damage_to_either_copy_is_found_and_repaired(either, user, dataset):
    cases = [(name, harm) for name in ("archive", "backup") for harm in HARMS]
    files = await asyncio.gather(*(archived(either, user, f"{name} {harm}") for name, harm in [*cases, ("no", "harm")]))
    await either.central.order("mapping", dataset, [upload for upload, _ in files])
    for upload, _ in files:
        await upload.until_event("inbox copy removed")
    for (name, harm), (upload, body) in zip(cases, files, strict=False):
        await overwrite(upload, name, HARMS[harm](body))

    result = await either.sda("fixity", "check", "--dataset", dataset, "--json")

    assert (result.status, result.json["checked"], len(result.json["repaired"])) == (0, 7, 6)
    for (name, harm), (upload, body) in zip(cases, files, strict=False):
        assert await both_copies(upload) == (body, body)
        await eventually(partial(holds_only_the_newest_copy, upload, name))
        events = [event for event in await upload.events() if event.startswith("copy")]
        assert events == ["copy missing" if harm == "delete" else "copy damaged", "copy repaired"]


async def test_with_no_good_copy_nothing_is_overwritten_and_the_alert_is_raised(either, user):
    upload, body = await archived(either, user)
    either.inbox.delete(upload.key)
    await overwrite(upload, "archive", flip(body, 1))
    await overwrite(upload, "backup", flip(body, 2))

    result = await either.sda("fixity", "check", upload.accession_id, "--json")

    [file] = result.json["damaged"]
    assert (result.status, file["archive_copy"], file["backup_copy"]) == (1, "damaged", "damaged")
    await upload.until_event("not repaired")
    assert (len(await upload.bodies()), len(await upload.bodies("backup"))) == (1, 1)
    assert await both_copies(upload) == (flip(body, 1), flip(body, 2))
    await eventually(lambda: either.metric("janitor", "sda_archive_files", condition="unreadable"))
    assert upload.accession_id in (await either.sda("fixity", "damaged")).out

    await overwrite(upload, "backup", body)
    assert (await either.sda("fixity", "check", upload.key)).status == 0
    assert await upload.body() == body


async def test_with_no_good_copy_both_are_made_again_from_an_upload_that_is_still_there(either, user):
    upload, body = await archived(either, user)
    await overwrite(upload, "archive", None)
    await overwrite(upload, "backup", flip(body, 2))

    await either.sda("fixity", "check", upload.key)

    async def is_repaired():
        return (await upload.events()).count("copy repaired") == 2

    await eventually(is_repaired)
    assert await both_copies(upload) == (body, body)


async def test_the_schedule_takes_the_oldest_first_and_an_outage_is_not_damage(posix, user):
    (recent, _), (old, _), (oldest, body) = [await archived(posix, user, name) for name in "abc"]
    await overwrite(oldest, "archive", flip(body, 0))
    with posix.unmounted("backup"):
        for upload, days in ((recent, 89), (old, 91), (oldest, 92)):
            query = "UPDATE files SET checked_at = now() - make_interval(days => $2) WHERE inbox_path = $1"
            await posix.database.execute(query, upload.key, days)
        labels = {"chore": "check fixity", "outcome": "failed"}
        so_far = await posix.metric("janitor", "sda_janitor_rounds_total", **labels)
        await eventually(lambda: posix.metric_exceeds(so_far, "janitor", "sda_janitor_rounds_total", **labels))
        assert (await oldest.in_state("ready"))["backup_copy"] == "good"

    async def checked_in_order():
        query = (
            "SELECT filepath FROM files WHERE username = $1 AND checked_at > now() - '1h'::interval ORDER BY checked_at"
        )
        return [row[0] for row in await posix.database.fetch(query, user)] == ["c", "b"]

    await eventually(checked_in_order)
    assert await oldest.body() == body
    assert "copy missing" not in await oldest.events()
    await posix.until_ready()


async def test_a_deep_check_finds_a_damaged_header_and_tells_central_ega_nothing(posix, user):
    upload, _ = await archived(posix, user)
    file_id = (await upload.in_state("ready"))["id"]
    header = await posix.database.fetchval("SELECT header FROM headers WHERE file_id = $1", file_id)

    async def deep_check_with(stored):
        await posix.database.execute("UPDATE headers SET header = $2 WHERE file_id = $1", file_id, stored)
        return await posix.sda("fixity", "check", file_id, "--deep")

    damaged, mended = await deep_check_with(flip(header, -1)), await deep_check_with(header)
    assert (damaged.status, mended.status) == (1, 0)
    assert "opens the stored header" in damaged.out
    assert (await upload.events())[-2:] == ["does not decrypt", "decrypted again"]
    assert len(await upload.tasks("files.verified")) == 1


async def test_a_file_completes_only_with_its_second_copy_and_from_a_good_first(posix, user):
    upload = await posix.upload(user)
    await upload.verified()
    await overwrite(upload, "archive", flip(body := await upload.body(), 7))

    with posix.unmounted("backup"):
        await posix.until_waiting_for("backup", "finalize")
        await upload.send("accession")
        await eventually(lambda: upload.tasks("accession", "open"))
        assert not upload.received("completed")

    await upload.expect("completed")
    assert await both_copies(upload) == (body, body)
    assert (await upload.events())[-5:] == ["submitted", "archived", "verified", "backed up", "ready"]
    await posix.until_ready()


async def test_a_cancelled_file_that_keeps_its_body_is_checked_and_repaired(posix, user):
    upload, body = await archived(posix, user)
    await posix.sda("files", "cancel", upload.key)
    await overwrite(upload, "archive", None)
    assert (await posix.sda("fixity", "check", upload.key)).status == 0
    assert await both_copies(upload) == (body, body)


def test_the_budget_spreads_reads_out_and_saves_nothing_up(monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.append(clock.pop() + seconds))
    budget = fixity_schedule.Budget(2**20)
    for idle in (0, 3600):
        clock[0] += idle
        started = clock[0]
        assert sum(map(len, budget(stream(bytes(20 * 2**20))))) == 20 * 2**20
        assert 16 <= clock[0] - started <= 20

    for chunks, seconds in (([bytes(2**18)] * 81, 21), ([b"a small file"], 1)):
        started = clock[0]
        assert list(budget(iter(chunks))) == chunks
        assert clock[0] - started == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("archive", "backup"), [("/a", "/a/"), ("/a", "/a/backup"), ("s3://b/x", "s3://b"), ("/usr", "/usr/../usr")]
)
def test_a_backup_in_the_archives_place_is_refused(archive, backup):
    with pytest.raises(SettingError, match="SDA_BACKUP_LOCATION: must be apart from the archive"):
        load_storage("backup", {"SDA_ARCHIVE_LOCATION": archive, "SDA_BACKUP_LOCATION": backup})


def test_a_disk_error_in_one_file_is_damage_and_a_refusal_is_not():
    def failing(number):
        yield memoryview(b"so far so good")
        raise OSError(number, os.strerror(number))

    with pytest.raises(bodies.Damage, match="cannot be read: Input/output error"):
        list(bodies.readable(failing(errno.EIO)))
    with pytest.raises(PermissionError):
        list(bodies.readable(failing(errno.EACCES)))
