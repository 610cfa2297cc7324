"""The tasks that empty a storage. The command adds them at once, and the janitor whatever it has left out."""

from sda_common import pipeline, tasks
from sda_common.database.connection import NO_TIME_LIMIT, Database, Sql, lift_time_limits
from sda_common.database.locks import Lock

# In both, $1 is the storage.
ITS_TASKS = f"tasks.kind = '{pipeline.MOVE.name}' AND tasks.subject = $1"
KEPT = "FROM copies WHERE storage = $1 AND condition <> 'pending' AND NOT unwanted"

_WITHOUT_A_TASK = f"id IN (SELECT file_id {KEPT} EXCEPT SELECT file_id FROM tasks WHERE {ITS_TASKS})"
_ADD = tasks.add_for_files(pipeline.MOVE, _WITHOUT_A_TASK, owner="$1::text", subject="$1::text")
_STALLED = f"""
    SELECT name FROM storages WHERE moving_to IS NOT NULL
    AND (SELECT sum(copies) FROM copy_tallies WHERE storage = name AND part = 'kept') > 0
    AND NOT EXISTS (SELECT FROM tasks WHERE status = 'open' AND {ITS_TASKS.replace("$1", "name")})
"""


async def add_move_tasks(database: Database, name: str) -> None:
    """One for each file that has a copy in the storage, and has had no task in this move."""

    async def add(sql: Sql) -> None:
        await lift_time_limits(sql)
        await sql.execute(Lock.MOVES.statement, timeout=NO_TIME_LIMIT)
        await sql.execute(_ADD, name, timeout=NO_TIME_LIMIT)

    await database.transact(add)


async def keep_moves_going(database: Database) -> int:
    for (name,) in await database.fetch(_STALLED):
        await add_move_tasks(database, name)
    return 0
