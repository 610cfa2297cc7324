"""Changes to the database as values, so that those of many tasks can share their statements and one commit."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from sda_common.database.connection import Sql


@dataclass(slots=True)
class Statement:
    query: str
    arguments: tuple[object, ...]
    takes_arrays: bool = False


Changes: TypeAlias = list[Statement]


def change(query: str, *arguments: object) -> Changes:
    return [Statement(query, arguments)]


def bulk_change(query: str, *arguments: object) -> Changes:
    """For a query that every file needs. It takes an array of each argument, and so runs once for a whole batch."""
    return [Statement(query, arguments, takes_arrays=True)]


async def execute(sql: Sql, changes: Changes) -> None:
    for statement in changes:
        await _execute_alike(sql, [statement])


async def execute_together(sql: Sql, independent: Iterable[Changes]) -> None:
    """Each list keeps its order. Lists that have the same queries take one round trip for each query."""
    groups: defaultdict[tuple[str, ...], list[Changes]] = defaultdict(list)
    for changes in independent:
        groups[tuple([statement.query for statement in changes])].append(changes)
    for group in groups.values():
        for statements in zip(*group, strict=True):
            await _execute_alike(sql, statements)


async def _execute_alike(sql: Sql, statements: Sequence[Statement]) -> None:
    first, rows = statements[0], [statement.arguments for statement in statements]
    if first.takes_arrays:
        await sql.execute(first.query, *zip(*rows, strict=True))
    else:
        await sql.executemany(first.query, rows)
