"""What a listing of the inbox shows beside finished uploads. The database has it for the API and the command."""

import time
from collections import Counter
from datetime import UTC, datetime

from inbox.announcer import Announcer
from sda_common.errors import is_storable, printable
from sda_common.storage.base import Listing
from sda_common.storage.layout import UNFINISHED, is_set_aside, is_temporary

_REPLACE_UNREADABLE = """
    WITH forgotten AS (DELETE FROM unreadable_uploads WHERE inbox_path <> ALL($1))
    INSERT INTO unreadable_uploads (inbox_path, reason)
    SELECT DISTINCT ON (path) path, reason FROM unnest($1::text[], $2::text[]) AS given (path, reason)
    ON CONFLICT (inbox_path) DO UPDATE SET reason = excluded.reason
"""
_REPLACE_USAGE = """
    WITH forgotten AS (DELETE FROM inbox_usage WHERE username <> ALL($1))
    INSERT INTO inbox_usage SELECT * FROM unnest($1::text[], $2::bigint[])
    ON CONFLICT (username) DO UPDATE SET bytes = excluded.bytes WHERE inbox_usage.bytes <> excluded.bytes
"""
_REPLACE_UNFINISHED = """
    WITH forgotten AS (DELETE FROM unfinished_uploads)
    INSERT INTO unfinished_uploads
    SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::timestamptz[])
"""
_LONGEST_PATH = 600  # at four bytes for each character, this fits in the table's index

Rows = list[tuple[object, ...]]


class Inventory:
    def __init__(self, announcer: Announcer) -> None:
        self.unreadable_files: dict[str, str] = {}
        """Why the last try to read each of these uploads failed."""
        self._announcer = announcer
        self._recorded: dict[str, Rows] = {}

    async def record(self, listing: Listing) -> None:
        await self._replace(_REPLACE_UNREADABLE, 2, self._unreadable_in(listing))
        await self._replace(_REPLACE_USAGE, 2, self._usage_in(listing))
        await self._replace(_REPLACE_UNFINISHED, 5, self._unfinished_in(listing))

    async def _replace(self, statement: str, column_count: int, rows: Rows) -> None:
        if rows != self._recorded.get(statement):
            await self._announcer.database.execute(statement, *([row[n] for row in rows] for n in range(column_count)))
            self._recorded[statement] = rows

    def _unreadable_in(self, listing: Listing) -> Rows:
        """The folders that could not be listed, and those of the unreadable files that are still there."""
        if known := self.unreadable_files:
            self.unreadable_files = {entry.key: known[entry.key] for entry in listing.entries if entry.key in known}
        found = listing.unreadable | self.unreadable_files
        return [(printable(path)[:_LONGEST_PATH], reason) for path, reason in found.items()]

    def _usage_in(self, listing: Listing) -> Rows:
        by_folder = Counter[str]()
        for entry in listing.entries:
            by_folder[entry.key[: entry.key.find("/") + 1]] += entry.size
        names = {folder: self._announcer.name_of(f"{folder}any") for folder in by_folder}
        return list({name.user: by_folder[folder] for folder, name in names.items() if name}.items())

    def _unfinished_in(self, listing: Listing) -> Rows:
        rows: Rows = []
        for entry in listing.entries:
            if is_temporary(entry.key) and not is_set_aside(entry.key) and is_storable(entry.key):
                name = self._announcer.name_of(path := entry.key.replace(f"/{UNFINISHED}/", "/"))
                modified = datetime.fromtimestamp(min(max(entry.modified, 0), time.time()), UTC)  # it can be anything
                rows += [(name.user, name.filepath, path, entry.size, modified)] if name else []
        return rows
