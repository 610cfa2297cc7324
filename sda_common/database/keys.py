"""The keys that the node has published. A worker that lacks one would blame uploaders for using it."""

from collections.abc import Collection

from sda_common.database.connection import Database, Sql
from sda_common.database.locks import Lock
from sda_common.errors import Outage

_KEYS = "SELECT id, retired_at IS NULL AS is_in_use FROM keys ORDER BY published_at"
# Only a worker that holds all of the node's keys can add one, so one that was given a wrong key stops no other.
_PUBLISH = """
    INSERT INTO keys (id) SELECT unnest($1::text[])
    WHERE NOT EXISTS (SELECT FROM keys WHERE retired_at IS NULL AND id <> ALL($1)) ON CONFLICT DO NOTHING
"""


class PublishedKeys:
    def __init__(self, database: Database, held: Collection[str], *, publishing: bool) -> None:
        """`held` has the IDs of this worker's private keys. With `publishing`, they become keys of the node."""
        self.held = list(held)
        self._database = database
        self._publishing = publishing
        self._lacking: list[str] | None = None

    async def look_up(self, sql: Sql) -> None:
        known = await sql.fetch(_KEYS)
        if self._publishing and set(self.held) - {key["id"] for key in known}:
            await sql.execute(f"BEGIN; {Lock.KEYS.statement}")
            await sql.execute(_PUBLISH, self.held)
            await sql.execute("COMMIT")
            known = await sql.fetch(_KEYS)
        self._lacking = [key["id"] for key in known if key["is_in_use"] and key["id"] not in self.held]

    def check(self) -> None:
        """By what was last looked up."""
        if self._lacking is None:
            raise Outage("the node's keys are not known until the database answers")
        for key in self._lacking:
            advice = f"Add it, or if it is no longer needed, run `sda keys retire {key}`."
            raise Outage(f"SDA_PRIVATE_KEYS lacks the node's key {key}. {advice}")

    async def require_all(self) -> None:
        """Call this before blaming anybody for a header that does not open: a key may just have been published."""
        await self._database.run(self.look_up)
        self.check()
