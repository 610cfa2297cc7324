"""What the database keeps of one run, and of the files that its source has brought."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from uuid import UUID

import structlog

from collector.fetcher import Fetched
from collector.manifests import Page
from sda_common.central.messages import MAX_PATH_BYTES
from sda_common.database.connection import Database, Sql
from sda_common.errors import Fault, NodeProblem, describe, printable
from sda_common.submissions import with_tasks

log = structlog.get_logger()

# To a run on demand, a file that was withdrawn before it was ready is as good as never fetched.
_KNOWN = """
    SELECT inbox_path, fingerprint, sha256, inbox_version FROM collected WHERE source = $1 AND inbox_path = ANY($2)
    AND NOT ($3 AND coalesce((
        SELECT bool_and(state = 'cancelled' AND accession_id IS NULL AND erased_at IS NULL) FROM files
        WHERE files.inbox_path = collected.inbox_path AND announced_sha256 = sha256
    ), false))
"""
_BEGIN = "INSERT INTO begun_fetches (source, inbox_path) VALUES ($1, $2) ON CONFLICT DO NOTHING"
_COLLECTED = """
    WITH ended AS (DELETE FROM begun_fetches WHERE source = $1 AND inbox_path = $2)
    INSERT INTO collected (source, inbox_path, fingerprint, sha256, inbox_version) VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (source, inbox_path) DO UPDATE SET (fingerprint, sha256, inbox_version) = ($3, $4, $5)
"""
# From here the inbox daemon follows the file, as it does a submitted one. An entry that has failed has no inbox path.
_ENTER = with_tasks(
    "INSERT INTO job_entries (job_id, filepath, inbox_path, sha256, is_pending) VALUES ($1, $2, $3, $4, true)"
)
_REFUSE = "INSERT INTO job_entries (job_id, filepath, error_code, reason) VALUES ($1, $2, $3, $4)"
# The counts only grow, since a report that was called off on its way can still arrive after the last one.
_PROGRESS = """
    UPDATE runs SET wanted = greatest(wanted, $2), tried = greatest(tried, $3),
        still_changing = greatest(still_changing, $4), bytes = greatest(bytes, $5)
    WHERE job_id = $1
"""
_KEEP_MANIFEST = """
    WITH kept AS (INSERT INTO manifests (sha256, body) VALUES ($3, $4) ON CONFLICT (sha256) DO UPDATE SET sha256 = $3)
    INSERT INTO run_manifests (job_id, page, sha256, signature)
    SELECT $1, coalesce(max(page), 0) + 1, $3, $2 FROM run_manifests WHERE job_id = $1
    HAVING count(*) FILTER (WHERE sha256 = $3) = 0
"""


@dataclass
class Ledger:
    database: Database
    source: str
    job_id: UUID
    on_demand: bool
    wanted: int = 0
    tried: int = 0
    still_changing: int = 0

    async def keep(self, page: Page) -> None:
        digest = hashlib.sha256(page.body).digest()
        await self.database.execute(_KEEP_MANIFEST, self.job_id, page.signature, digest, page.body)

    async def known(self, keys: Collection[str]) -> dict[str, Fetched]:
        rows = await self.database.fetch(_KNOWN, self.source, keys, self.on_demand)
        return {key: Fetched(*rest) for key, *rest in rows}

    async def begin_fetch(self, key: str) -> None:
        await self.database.execute(_BEGIN, self.source, key)

    async def fetched(self, filepath: str, key: str, file: Fetched, *, is_new: bool) -> None:
        async def write(sql: Sql) -> None:
            await sql.execute(_COLLECTED, self.source, key, file.fingerprint, file.sha256, file.inbox_version)
            if is_new:
                await sql.execute(_ENTER, self.job_id, filepath, key, file.sha256)

        await self.database.transact(write)

    async def failed(self, filepath: str, error: Exception) -> None:
        code = (error.problem if isinstance(error, Fault) else NodeProblem.NOT_STORED).code
        log.warning("cannot fetch a file", job_id=self.job_id, path=filepath, error=error)
        await self.database.execute(_REFUSE, self.job_id, printable(filepath)[:MAX_PATH_BYTES], code, describe(error))

    async def save_progress(self, size: int) -> None:
        await self.database.execute(_PROGRESS, self.job_id, self.wanted, self.tried, self.still_changing, size)
