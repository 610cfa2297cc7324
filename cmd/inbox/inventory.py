"""What a listing of the inbox shows beside announced uploads. The database has it for the API and the command."""

import os
from collections import Counter
from collections.abc import Mapping

from inbox.announcer import Announced, Announcer
from sda_common.database.statements import Changes, change
from sda_common.errors import is_storable, printable
from sda_common.states import InboxKind
from sda_common.storage.base import Entry, Listing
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
_REPLACE_UNANNOUNCED = """
    WITH found AS (
        SELECT DISTINCT ON (inbox_path) * FROM unnest(
            $1::text[], $2::bytea[], $3::text[], $4::text[], $5::text[], $6::text[], $7::bigint[]
        ) AS found (inbox_path)
    ), forgotten AS (
        DELETE FROM unannounced_uploads AS old WHERE NOT EXISTS (SELECT FROM found WHERE inbox_path = old.inbox_path)
    )
    INSERT INTO unannounced_uploads AS old TABLE found
    ON CONFLICT (inbox_path) DO UPDATE SET version = excluded.version, kind = excluded.kind, size = excluded.size,
        since = CASE old.version WHEN excluded.version THEN old.since ELSE now() END
    WHERE (old.version, old.kind) <> (excluded.version, excluded.kind)
"""
_FORGET = "DELETE FROM unannounced_uploads WHERE inbox_path = $1 AND version = $2"
_LONGEST_PATH = 600  # at four bytes for each character, this fits in the table's index

Rows = list[tuple[object, ...]]


class Inventory:
    def __init__(self, announcer: Announcer) -> None:
        self.unreadable_files: dict[str, str] = {}
        """Why the last try to read each of these uploads failed."""
        self.bundles: dict[str, str] = {}
        """The version of each upload that has turned out to be one."""
        self._announcer = announcer
        self._recorded: dict[str, Rows] = {}

    async def record(self, listing: Listing, announced: Mapping[str, Announced]) -> None:
        await self._replace(_REPLACE_UNREADABLE, 2, self._unreadable_in(listing))
        await self._replace(_REPLACE_USAGE, 2, self._usage_in(listing))
        await self._replace(_REPLACE_UNANNOUNCED, 7, self._unannounced_in(listing, announced))

    async def _replace(self, statement: str, column_count: int, rows: Rows) -> None:
        if rows != self._recorded.get(statement):
            await self._announcer.database.execute(statement, *([row[n] for row in rows] for n in range(column_count)))
            self._recorded[statement] = rows

    def _unreadable_in(self, listing: Listing) -> Rows:
        """The folders that could not be listed, and those of the unreadable files that are still there."""
        if known := self.unreadable_files:
            self.unreadable_files = {entry.key: known[entry.key] for entry in listing.entries if entry.key in known}
        found = listing.unreadable | self.unreadable_files
        return [(_shown(path), reason) for path, reason in found.items()]

    def _usage_in(self, listing: Listing) -> Rows:
        by_folder = Counter[str]()
        for entry in listing.entries:
            by_folder[entry.key[: entry.key.find("/") + 1]] += entry.size
        names = {folder: self._announcer.name_of(f"{folder}any") for folder in by_folder}
        return list({name.user: by_folder[folder] for folder, name in names.items() if name}.items())

    def _unannounced_in(self, listing: Listing, announced: Mapping[str, Announced]) -> Rows:
        rows: Rows = []
        for entry in listing.entries:
            known = announced.get(entry.key)
            if not (known and known.version == entry.version) and not is_set_aside(entry.key):
                name = self._announcer.name_of(entry.key.replace(f"/{UNFINISHED}/", "/"))
                user, filepath = (name.user, name.filepath) if name else (None, _shown(entry.key))
                kind = self._kind_of(entry) if name else InboxKind.STRAY
                rows.append(
                    (_shown(entry.key), os.fsencode(entry.key), entry.version, user, filepath, kind, entry.size)
                )
        if self.bundles:
            self.bundles = {
                entry.key: self.bundles[entry.key] for entry in listing.entries if entry.key in self.bundles
            }
        return rows

    def _kind_of(self, entry: Entry) -> InboxKind:
        if is_temporary(entry.key):
            return InboxKind.UNFINISHED if f"/{UNFINISHED}/" in entry.key else InboxKind.TEMPORARY
        if entry.key in self.unreadable_files:
            return InboxKind.UNREADABLE
        return InboxKind.BUNDLE if self.bundles.get(entry.key) == entry.version else InboxKind.NEW


def forget(key: str, version: str) -> Changes:
    """For what has just been removed, so that it leaves the list before the next listing."""
    return change(_FORGET, _shown(key), version)


def _shown(key: str) -> str:
    fits_in_an_index = is_storable(key) and len(key.encode()) <= 4 * _LONGEST_PATH
    return key if fits_in_an_index else printable(key)[:_LONGEST_PATH]
