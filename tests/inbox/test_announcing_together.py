"""Uploads that are hashed at the same time share a transaction."""

import asyncio

from sda_common.files import records
from sda_common.storage.base import Changed


async def test_uploads_share_a_commit_and_one_that_comes_twice_is_announced_once(workbench, user):
    uploads = [await workbench.upload(user, str(number)) for number in range(20)]
    await asyncio.gather(*map(workbench.announce, [*uploads, uploads[0]]))
    await workbench.central.listen()

    assert [len(upload.received("inbox")) for upload in uploads] == [1] * 20
    assert await workbench.database.fetchval("SELECT count(DISTINCT xmin::text) FROM files") == 1


async def test_neither_a_locked_path_nor_a_replaced_upload_holds_up_the_others(workbench, user):
    locked, other = await workbench.upload(user, "locked"), await workbench.upload(user, "other")

    async def while_it_is_locked(sql):
        await records.lock_path(sql, locked.key)
        waiting = asyncio.create_task(workbench.announce(locked))
        await workbench.announce(other)
        await workbench.upload(user, "locked")
        return waiting

    waiting = await workbench.database.transact(while_it_is_locked)
    [error] = await asyncio.gather(waiting, return_exceptions=True)
    assert isinstance(error, Changed)
    assert (await locked.rows(), len(await other.rows())) == ([], 1)
