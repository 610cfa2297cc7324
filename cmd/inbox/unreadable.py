"""The uploads and folders that the inbox daemon cannot read, kept in the database so that `sda stuck` shows them."""

from sda_common.database.connection import Database
from sda_common.errors import printable
from sda_common.storage.base import Listing

_REPLACE = """
    WITH forgotten AS (DELETE FROM unreadable_uploads WHERE inbox_path <> ALL($1))
    INSERT INTO unreadable_uploads (inbox_path, reason)
    SELECT DISTINCT ON (path) path, reason FROM unnest($1::text[], $2::text[]) AS given (path, reason)
    ON CONFLICT (inbox_path) DO UPDATE SET reason = excluded.reason
"""
_LONGEST_PATH = 600  # at four bytes for each character, this fits in the table's index


class Unreadable:
    def __init__(self, database: Database) -> None:
        self.files: dict[str, str] = {}
        """Why the last try to read each of these uploads failed."""
        self._database = database
        self._recorded: dict[str, str] | None = None

    async def record(self, listing: Listing) -> None:
        """Save the folders that a listing could not read, and those of the unreadable files that it still shows."""
        if self.files:
            self.files = {entry.key: self.files[entry.key] for entry in listing.entries if entry.key in self.files}
        found = listing.unreadable | self.files
        if found != self._recorded:
            paths = [printable(path)[:_LONGEST_PATH] for path in found]
            await self._database.execute(_REPLACE, paths, list(found.values()))
            self._recorded = found
