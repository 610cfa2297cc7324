"""Central EGA's messages about one file take effect in the journal's order, whichever daemon is ahead."""

import pytest

from sda_common.actions import file_actions
from sda_common.files.records import File
from tests.finalize.test_accessions import accession, verified
from tests.mapper.test_datasets import state_of

AFTER_READY = {
    "map cancel": ["mapped", "cancel refused"],
    "cancel map": ["cancelled", "ready", "mapped"],
    "map cancel unmap": ["mapped", "cancel refused", "unmapped"],
    "map unmap cancel": ["mapped", "unmapped", "cancelled"],
    "cancel map unmap": ["cancelled", "ready", "mapped", "unmapped"],
}


async def ready(upload):
    await accession(await verified(upload))
    return upload


@pytest.mark.parametrize("ahead", ["mapper", "ingest"])
@pytest.mark.parametrize("kinds", AFTER_READY)
async def test_mappings_and_cancels(workbench, user, dataset, kinds, ahead):
    upload = await ready(workbench.new_upload(user))
    for kind in kinds.split():
        if kind == "cancel":
            await upload.send(kind)
        else:
            await workbench.central.order("mapping", dataset, [upload] if kind == "map" else [])

    await workbench.work(ahead)
    await workbench.work()

    events = await upload.events()
    assert events[events.index("ready") + 1 :] == AFTER_READY[kinds]


@pytest.mark.parametrize(
    ("kinds", "ahead", "accessioned"), [("accession cancel", "ingest", True), ("cancel accession", "finalize", False)]
)
async def test_an_accession_and_a_cancel(workbench, user, kinds, ahead, accessioned):
    upload = await verified(workbench.new_upload(user))
    for kind in kinds.split():
        await upload.send(kind)

    await workbench.work(ahead)
    await workbench.work()

    assert bool((await upload.in_state("cancelled"))["accession_id"]) == accessioned
    assert await upload.has_bodies(int(accessioned))


async def test_a_mapping_that_waits_for_another_file_refuses_a_later_cancel(workbench, user, dataset):
    first, late = await ready(workbench.new_upload(user, "first")), workbench.new_upload(user, "late")
    await workbench.central.order("mapping", dataset, [first, late])
    await first.send("cancel")
    await workbench.work()
    assert "cancel refused" in await first.events()
    [result] = await file_actions.cancel(workbench.database, [File.of(await first.in_state("ready"))], "test")
    assert result.refused

    await ready(late)
    assert await state_of(workbench, dataset) == ("registered", ["first", "late"])
