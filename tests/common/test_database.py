import asyncio
import itertools
from datetime import timedelta
from uuid import uuid4

import asyncpg
import pytest

from sda_common.database import files
from sda_common.database.claims import Claims
from sda_common.errors import Obsolete, Postponed
from sda_common.states import State
from tests.harness.waiting import eventually

MOVES = {
    "uploaded": {"submitted", "cancelled"},
    "submitted": {"archived", "rejected", "failed", "cancelled"},
    "archived": {"verified", "submitted", "rejected", "failed", "cancelled"},
    "verified": {"ready", "submitted", "failed", "cancelled"},
    "ready": {"cancelled"},
    "rejected": {"submitted", "cancelled"},
    "failed": {"submitted", "archived", "verified", "cancelled"},
    "cancelled": {"ready"},  # if it has an accession ID, as these files do
}
WAYS = {
    "submitted": ["submitted"],
    "archived": ["submitted", "archived"],
    "verified": ["submitted", "archived", "verified"],
    "ready": ["submitted", "archived", "verified", "ready"],
    "rejected": ["submitted", "rejected"],
    "failed": ["submitted", "failed"],
    "cancelled": ["cancelled"],
}


async def new_file(sql, state="uploaded", **columns):
    names = dict.fromkeys(("username", "filepath", "inbox_path", "correlation_id"), str(uuid4()))
    return await files.create(sql, state=state, **names, **columns)


async def test_the_database_allows_only_the_moves_of_the_state_machine(posix):
    numbers = dict.fromkeys(("size", "body_size", "decrypted_size"), 1)
    digests = dict.fromkeys(("encrypted_sha256", "body_sha256", "body_seal", "decrypted_sha256", "decrypted_md5"), "x")

    async def allowed(sql, start, end):
        await sql.execute("BEGIN; INSERT INTO accessions VALUES ('id', 'x')")
        file = await new_file(sql, accession_id="id", **numbers, **digests)
        for state in WAYS.get(start, []):
            await files.update(sql, file, state=state)
        try:
            return bool(await files.update(sql, file, state=end))
        except asyncpg.CheckViolationError:
            return False
        finally:
            await sql.execute("ROLLBACK")

    for start, end in itertools.permutations(MOVES, 2):
        assert await posix.database.run(lambda sql: allowed(sql, start, end)) == (end in MOVES[start])  # noqa: B023


async def test_a_file_cannot_start_ready_or_be_archived_without_a_body(posix):
    async def archive_nothing(sql):
        await files.move(sql, await new_file(sql, "submitted"), State.ARCHIVED)

    for work in (lambda sql: new_file(sql, "ready"), archive_nothing):
        with pytest.raises(asyncpg.CheckViolationError):
            await posix.database.transact(work)


@pytest.mark.parametrize("statement", ["UPDATE events SET detail = ''", "DELETE FROM events", "TRUNCATE events"])
async def test_not_even_the_owner_can_change_the_event_log(posix, statement):
    with pytest.raises(asyncpg.InsufficientPrivilegeError, match="append-only"):
        await posix.database.execute(statement)


async def test_not_even_the_owner_can_delete_the_header_of_a_file_that_has_an_accession_id(posix, user):
    row = await (await posix.upload(user)).ready()
    with pytest.raises(asyncpg.CheckViolationError, match="until it is erased"):
        await posix.database.execute("DELETE FROM headers WHERE file_id = $1", row["id"])


@pytest.fixture
async def file(posix):
    file = await posix.database.run(lambda sql: new_file(sql, "submitted"))
    yield file
    await posix.database.execute("UPDATE files SET state = 'cancelled' WHERE id = $1", file.id)


@pytest.fixture
def claims(posix):
    return Claims(posix.database, "tester", timedelta(seconds=2))


async def take(claims, file, state=State.SUBMITTED):
    async with claims.take(file.id, state) as claim:
        return claim


async def test_a_claim_is_renewed_and_keeps_others_out_until_it_ends(posix, claims, file):
    async with claims.take(file.id, State.SUBMITTED) as claim:
        query = "SELECT claim_expires > $2 FROM files WHERE id = $1"
        await eventually(lambda: posix.database.fetchval(query, file.id, claim.file.claim_expires))
        with pytest.raises(Postponed, match="tester holds the file"):
            await take(claims, file)
    assert await take(claims, file)
    with pytest.raises(Obsolete):
        await take(claims, file, State.ARCHIVED)


@pytest.mark.parametrize("change", ["claim_id = gen_random_uuid()", "state = 'cancelled'"])
@pytest.mark.parametrize("ending", ["finishes", "advances", "works on", "fails"])
async def test_a_worker_that_has_lost_its_claim_is_stopped_and_changes_nothing(posix, claims, file, change, ending):
    async def work():
        async with claims.take(file.id, State.SUBMITTED) as claim:
            await posix.database.execute(f"UPDATE files SET {change} WHERE id = $1", file.id)
            if ending == "works on":
                await asyncio.Event().wait()
            if ending == "fails":
                raise FileNotFoundError("the janitor has removed its unfinished write")
            if ending == "advances":
                await claim.advance(State.FAILED, size=1)
            await claim.finish(lambda sql, file: files.update(sql, file, size=1))

    with pytest.raises(Postponed, match="cancelled or taken over"):
        await asyncio.wait_for(work(), 30)
    assert (await posix.database.run(lambda sql: files.get(sql, file.id))).size is None


async def test_a_lease_that_ran_out_gets_a_last_call_before_it_is_taken_over(posix, claims, file):
    run_out = "UPDATE files SET claim_expires = now() - '1s'::interval WHERE id = $1"
    holder = "UPDATE files SET claim_id = gen_random_uuid(), claim_renewed = now(), claim_worker = 'old' WHERE id = $1"
    for _ in range(2):  # the second time, the holder has answered the first call
        await posix.database.execute(holder, file.id)
        await posix.database.execute(run_out, file.id)
        with pytest.raises(Postponed, match="old holds the file"):
            await take(claims, file)
    await posix.database.execute(run_out, file.id)
    assert await take(claims, file)
