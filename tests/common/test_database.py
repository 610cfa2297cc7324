import itertools
from functools import partial

import asyncpg
import pytest

from sda_common.database.statements import execute
from sda_common.files import changes
from sda_common.states import State
from tests.harness.workbench import new_file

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


async def test_the_database_allows_only_the_moves_of_the_state_machine(database):
    numbers = dict.fromkeys(("size", "body_size", "decrypted_size"), 1)
    digests = dict.fromkeys(("encrypted_sha256", "body_sha256", "body_seal", "decrypted_sha256", "decrypted_md5"), "x")

    async def allowed(sql, start, end):
        await sql.execute("BEGIN; INSERT INTO accessions VALUES ('id', 'x')")
        await execute(sql, changes.create(file := new_file()))
        await execute(sql, changes.update(file, accession_id="id", **numbers, **digests))
        for state in WAYS.get(start, []):
            await execute(sql, changes.update(file, state=state))
        try:
            await execute(sql, changes.update(file, state=end))
            return True
        except asyncpg.CheckViolationError:
            return False
        finally:
            await sql.execute("ROLLBACK")

    for start, end in itertools.permutations(MOVES, 2):
        assert await database.run(lambda sql: allowed(sql, start, end)) == (end in MOVES[start])  # noqa: B023


async def test_a_file_cannot_start_ready_or_be_archived_without_a_body(database):
    submitted = new_file(State.SUBMITTED)
    archive_nothing = changes.create(submitted) + changes.move(submitted, State.ARCHIVED)
    for made in (changes.create(new_file(State.READY)), archive_nothing):
        with pytest.raises(asyncpg.CheckViolationError):
            await database.transact(partial(execute, changes=made))


@pytest.mark.parametrize("statement", ["UPDATE events SET detail = ''", "DELETE FROM events", "TRUNCATE events"])
async def test_not_even_the_owner_can_change_the_event_log(database, statement):
    with pytest.raises(asyncpg.InsufficientPrivilegeError, match="append-only"):
        await database.execute(statement)


async def test_not_even_the_owner_can_delete_the_header_of_a_file_that_has_an_accession_id(posix, user):
    row = await (await posix.upload(user)).ready()
    with pytest.raises(asyncpg.CheckViolationError, match="until it is erased"):
        await posix.database.execute("DELETE FROM headers WHERE file_id = $1", row["id"])
