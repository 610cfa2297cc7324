"""The node's keys: which headers each one opens, moving them all to a new one, and retiring an old one."""

from collections.abc import Callable
from dataclasses import dataclass
from uuid import UUID

from pydantic import BaseModel

from sda_common.actions import action_log
from sda_common.crypt4gh.keys import Keyring, public_key_of
from sda_common.database.connection import Database, Sql
from sda_common.database.locks import Lock
from sda_common.errors import NodeFault, SdaError
from sda_common.reports.workers import IS_LIVE

_COUNTS = "SELECT key_id, count(*) FROM headers GROUP BY key_id"
_HOLDERS = f"SELECT name, keys FROM workers WHERE {IS_LIVE} AND daemon IN ('ingest', 'verify') ORDER BY name"
_PUBLISHED = "SELECT id, retired_at IS NOT NULL FROM keys ORDER BY published_at"
_WAITING = """
    SELECT upload_key_id, count(*) FROM files
    WHERE state IN ('uploaded', 'submitted', 'failed') AND body_sha256 IS NULL AND upload_key_id IS NOT NULL GROUP BY 1
"""
_RETIRE = "UPDATE keys SET retired_at = coalesce(retired_at, now()) WHERE id = $1"
_CURRENT = "SELECT current_key()"
_BEGIN = "INSERT INTO rotations (key_id) VALUES ($1)"
_FINISH = "UPDATE rotations SET finished_at = now() WHERE key_id = $1"
_TO_DO = "FROM headers WHERE NOT (key_id = $1 AND resealed)"
_BATCH = f"SELECT file_id, header {_TO_DO} AND file_id > $2 ORDER BY file_id LIMIT 100 FOR UPDATE"
_REPLACE = """
    UPDATE headers SET header = new.header, key_id = $1, resealed = true
    FROM unnest($2::uuid[], $3::bytea[]) AS new (file_id, header) WHERE headers.file_id = new.file_id
"""


class Key(BaseModel):
    key: str
    """The public key, in Base64."""
    files: int
    uploads: int
    """How many wait in the inbox and are encrypted for it."""
    retired: bool
    current: bool | None
    """Whether new headers are stored under it. Before the first rotation, each stays under the key it came for."""
    private_key: str | None
    """Where this command has found its private half."""
    workers: int
    """How many of the running ingest and verify hold it."""


class Rotation(BaseModel):
    key: str
    rotated: int = 0
    unopened: list[UUID] = []


async def list_keys(database: Database, keyring: Keyring) -> list[Key]:
    headers, uploads, retired = [
        {row[0]: row[1] for row in await database.fetch(query)} for query in (_COUNTS, _WAITING, _PUBLISHED)
    ]
    current = await database.fetchval(_CURRENT)
    held = [key for _, keys in await database.fetch(_HOLDERS) for key in keys]
    return [
        Key(
            key=key,
            files=headers.get(key, 0),
            uploads=uploads.get(key, 0),
            retired=retired.get(key, False),
            current=key == current if current else None,
            private_key=keyring.paths.get(key),
            workers=held.count(key),
        )
        for key in dict.fromkeys([*keyring.paths, *held, *headers, *retired])
    ]


async def retire(database: Database, key_id: str, actor: str, *, force: bool) -> None:
    """Let ingest and verify run without a key."""
    key = next((key for key in await list_keys(database, Keyring([])) if key.key == key_id), None)
    if key is None:
        raise SdaError(f"{key_id} is not a key of the node. `sda keys list` shows them.")
    if not force:
        if key.files or key.current:
            raise SdaError(f"Headers are stored under this key: {key.files:,}. Run `sda keys rotate` to another first.")
        if key.uploads:
            raise SdaError(
                f"Uploads that wait in the inbox for this key: {key.uploads:,}. To give them up, add --force."
            )

    async def write(sql: Sql) -> None:
        await sql.execute(_RETIRE, key_id)
        await action_log.record(sql, actor, "retire key", key_id)

    await database.transact(write)


@dataclass(frozen=True)
class Rotator:
    database: Database
    keyring: Keyring
    key: str

    async def begin(self, actor: str) -> int:
        """From here on ingest stores headers under the key. Returns how many older ones there are."""
        if self.key not in self.keyring.paths:
            raise SdaError("SDA_PRIVATE_KEYS needs the new key beside the old, to check each header with.")
        if lacking := [name for name, keys in await self.database.fetch(_HOLDERS) if self.key not in keys]:
            raise SdaError(f"Add the new key to SDA_PRIVATE_KEYS and restart these first: {', '.join(lacking)}")

        async def switch(sql: Sql) -> None:
            if await sql.fetchval(_CURRENT) != self.key:
                await sql.execute(_BEGIN, self.key)
            await action_log.record(sql, actor, "rotate keys", self.key)

        await self.database.transact(switch, Lock.CURRENT_KEY.statement)  # which waits for what ingest is storing
        count: int = await self.database.fetchval(f"SELECT count(*) {_TO_DO}", self.key)
        return count

    async def run(self, show: Callable[[int], object]) -> Rotation:
        result, after = Rotation(key=self.key), UUID(int=0)
        while batch := await self.database.transact(lambda sql: self._rotate_some(sql, after)):  # noqa: B023
            result.rotated += sum(batch.values())
            result.unopened += [file_id for file_id, done in batch.items() if not done]
            after = max(batch)
            show(result.rotated + len(result.unopened))
        await self.database.execute(_FINISH, self.key)
        return result

    async def _rotate_some(self, sql: Sql, after: UUID) -> dict[UUID, bool]:
        if await sql.fetchval(_CURRENT) != self.key:
            raise SdaError("A rotation to another key has begun, so this one stops.")
        rows = await sql.fetch(_BATCH, self.key, after)
        new = {file_id: header for file_id, old in rows if (header := self._reseal(old))}
        await sql.execute(_REPLACE, self.key, list(new), list(new.values()))
        return {file_id: file_id in new for file_id, _ in rows}

    def _reseal(self, stored: bytes) -> bytes | None:
        try:
            contents = self.keyring.open_stored(stored)
        except NodeFault:
            return None
        header = contents.seal_for(public_key_of(self.key))
        if self.keyring.only(self.key).open_stored(header) != contents:
            raise SdaError("A new header did not open to what the old one held. The rotation has stopped before it.")
        return header
