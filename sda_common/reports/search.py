"""Finding paths and users from what people write, whatever its letter case."""

from sda_common.database.connection import Database
from sda_common.storage.spellings import composed

PLANNED_ANEW = "SET LOCAL plan_cache_mode = force_custom_plan"
"""PostgreSQL would come to keep one plan for all searches, and the right one depends on how much a search finds."""

_LONGEST_TEXT = 1300  # no inbox path is longer

# This hops through an index from one name to the next, however many rows each has.
_NAMES_IN = """(
    WITH RECURSIVE names (name) AS (
        SELECT min(username) FROM {table}
        UNION ALL SELECT (SELECT min(username) FROM {table} WHERE username > name) FROM names WHERE name IS NOT NULL
    )
    SELECT name FROM names WHERE name IS NOT NULL
)"""
_USERS = " UNION ".join(
    [
        *(_NAMES_IN.format(table=table) for table in ("files", "inbox_usage", "jobs", "logins")),
        "SELECT username FROM multipart_uploads",
    ]
)


def holding(text: str | None) -> str | None:
    """A pattern for the operator `~*`. By itself, that knows the letter cases of the database's locale alone."""
    return "".join(map(_pattern_of, composed(text)[:_LONGEST_TEXT])) if text else None


def _pattern_of(character: str) -> str:
    if character == "@":
        return "[@_]"  # the folder of a@b.org may be a_b.org
    if character.isascii():
        return character if character.isalnum() else f"\\{character}"
    cases = {each for each in (character, character.lower(), character.upper()) if len(each) == 1}
    return f"[{''.join(sorted(cases))}]"


async def users_holding(database: Database, text: str) -> list[str]:
    """All whose names hold the text, in order."""
    names = [name for (name,) in await database.fetch(_USERS)]
    return sorted((name for name in names if _folded(text) in _folded(name)), key=_folded)


async def users_meant_by(database: Database, text: str, *, whole_name: bool = False) -> list[str]:
    """The user of that very name, or else those with it in another letter case, or else all whose names hold it."""
    found = await users_holding(database, text) if text.strip() else []
    if text in found:
        return [text]
    return [name for name in found if _folded(name) == _folded(text)] or ([] if whole_name else found)


def _folded(text: str) -> str:
    return composed(text.strip()).casefold()
