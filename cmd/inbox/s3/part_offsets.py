"""Where a part belongs in its upload's file. If all parts are written there, joining them copies nothing.

An offset is given out once, to the first attempt at a part. So no later attempt, on whichever replica, can spoil bytes
that have been confirmed. A part that gets none is stored by itself, and its upload is joined by copying.
"""

from collections.abc import Sequence

from asyncpg import Record

from sda_common.central.messages import MAX_FILE_SIZE
from sda_common.database.connection import Sql
from sda_common.storage.direct_io import BLOCK

_MOST_PARTS_AHEAD = 64

_GIVEN = "SELECT number, begins_at, size FROM part_offsets WHERE upload_id = $1 AND number BETWEEN $2 AND $3"
_ALL = "SELECT number, begins_at, size FROM part_offsets WHERE upload_id = $1 ORDER BY number"
_GIVE = """
    INSERT INTO part_offsets SELECT $1, $2, $3, $4 WHERE NOT EXISTS (
        SELECT FROM part_offsets
        WHERE upload_id = $1 AND (number = $2 OR begins_at < $3::bigint + $4::bigint AND $3 < begins_at + size)
    ) RETURNING begins_at
"""


async def give_offset(sql: Sql, upload_id: str, number: int, size: int) -> int | None:
    """The upload has to be locked. Parts that come before their turn are taken to be as large as their neighbours."""
    earlier = await sql.fetch(_GIVEN, upload_id, number - _MOST_PARTS_AHEAD, number - 1)
    if earlier:
        before, begins_at, size_before = max(map(tuple, earlier))
        offset = begins_at + (number - before) * size_before
    elif number <= _MOST_PARTS_AHEAD:
        offset = (number - 1) * size
    else:
        return None
    if not size or offset % BLOCK or offset + size > MAX_FILE_SIZE:
        return None
    given: int | None = await sql.fetchval(_GIVE, upload_id, number, offset, size)
    return given


async def are_in_place(sql: Sql, upload_id: str, chosen: Sequence[Record]) -> bool:
    """Whether these parts lie end to end from the file's start, and no other attempt may still write to it."""
    expected, end = [], 0
    for part in chosen:
        if part["begins_at"] != end:
            return False
        expected.append((part["number"], end, part["size"]))
        end += part["size"]
    return list(map(tuple, await sql.fetch(_ALL, upload_id))) == expected
