"""Central EGA's messages about one file take effect in the journal's order, whichever daemon is ahead."""

from functools import partial

import pytest

from tests.harness.waiting import eventually
from tests.mapper.test_datasets import ready, settled, state_of


async def send_in_order(upload, dataset, kinds):
    """Each is journalled before the next is sent, since federation promises no order."""
    rig, sent = upload.rig, []
    for kind in kinds:
        if kind in ("map", "unmap"):
            sent.append(await rig.central.order("mapping", dataset, [upload] if kind == "map" else []))
        else:
            sent.append(await upload.send(kind))
        await eventually(partial(rig.database.fetch, "SELECT FROM journal WHERE correlation_id = $1", sent[-1]))
    return sent


async def has_been_tried(rig, correlation_id):
    query = "SELECT FROM outbox WHERE correlation_id = $1 AND (status = 'handled' OR reason IS NOT NULL)"
    await eventually(lambda: rig.database.fetch(query, correlation_id))


AFTER_READY = {
    "map cancel": ["mapped", "cancel refused"],
    "cancel map": ["cancelled", "ready", "mapped"],
    "map cancel unmap": ["mapped", "cancel refused", "unmapped"],
    "map unmap cancel": ["mapped", "unmapped", "cancelled"],
    "cancel map unmap": ["cancelled", "ready", "mapped", "unmapped"],
}


@pytest.mark.parametrize("late", ["mapper", "ingest"])
async def test_mappings_and_cancels(posix, user, late):
    uploads, sent = await ready(posix, user, *AFTER_READY), {}
    async with posix.without(late):
        for upload in uploads:
            kinds = upload.filepath.split()
            ids = await send_in_order(upload, f"EGAD{upload.accession_id[4:]}", kinds)
            sent |= dict(zip(ids, kinds, strict=True))
        for correlation_id, kind in sent.items():
            if (kind == "cancel") == (late == "mapper"):
                await has_been_tried(posix, correlation_id)

    for correlation_id in sent:
        await settled(posix, correlation_id)
    for upload in uploads:
        events = [event for event in await upload.events() if not event.startswith("inbox copy")]
        assert events[events.index("ready") + 1 :] == AFTER_READY[upload.filepath], upload.filepath


@pytest.mark.parametrize(
    ("kinds", "late", "accessioned"), [("accession cancel", "finalize", True), ("cancel accession", "ingest", False)]
)
async def test_an_accession_and_a_cancel(posix, user, kinds, late, accessioned):
    upload = await posix.announced(user)
    await upload.verified()
    async with posix.without(late):
        sent = await send_in_order(upload, None, kinds.split())
        await has_been_tried(posix, sent[-1])

    for correlation_id in sent:
        await settled(posix, correlation_id)
    assert bool((await upload.in_state("cancelled"))["accession_id"]) == accessioned
    await eventually(partial(upload.has_bodies, int(accessioned)))


async def test_a_mapping_that_waits_for_another_file_refuses_a_later_cancel(posix, user, dataset):
    [first], late = await ready(posix, user, "first"), await posix.upload(user, "late")
    await has_been_tried(posix, await posix.central.order("mapping", dataset, [first, late]))

    await first.send("cancel")
    await first.until_event("cancel refused")
    assert (await posix.sda("files", "cancel", first.key)).status == 1

    await late.ready()
    await late.until_event("mapped")
    assert await state_of(posix, dataset) == ("registered", ["first", "late"])
