"""What the node needs to know of another system, and reading that system's database without changing it."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, Protocol, TypeAlias
from urllib.parse import parse_qs, urlsplit
from uuid import UUID

import asyncpg

from sda_common.errors import SdaError, describe
from sda_common.settings import LOOPBACK
from sda_common.states import DatasetStatus

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

_SET_UP = """
    SET LOCAL statement_timeout = 0;
    SET LOCAL idle_in_transaction_session_timeout = 0;
    SET LOCAL cursor_tuple_fraction = 1;
"""


@dataclass(slots=True, kw_only=True)
class OldFile:
    id: UUID
    accession_id: str | None
    username: str
    filepath: str
    created_at: datetime
    changed_at: datetime
    header: bytes
    key: str
    """Of its body in the old archive."""
    backup_key: str
    size: int | None = None
    encrypted_sha256: str | None = None
    body_size: int | None
    body_sha256: str | None
    decrypted_size: int | None = None
    decrypted_sha256: str | None = None
    decrypted_md5: str | None = None
    is_in_a_dataset: bool
    is_cancelled: bool = False
    progress: str | None = None
    """For a file without an accession ID: how far it has come, and what to do about it."""

    @property
    def name(self) -> str:
        return f"{self.username}/{self.filepath}"


class OldMember(NamedTuple):
    file_id: UUID
    accession_id: str
    decrypted_checksum: str | None


class OldDataset(NamedTuple):
    id: str
    status: DatasetStatus
    members: list[OldMember]


class OldSystem(Protocol):
    """A module that knows one system's schema."""

    NAME: str
    COUNT: str
    FILES: str
    DATASETS: str

    async def require_known_schema(self, old: Connection) -> None: ...

    def file_of(self, row: asyncpg.Record) -> OldFile: ...

    async def dataset_of(self, old: Connection, row: asyncpg.Record) -> OldDataset: ...


@asynccontextmanager
async def snapshot(url: str) -> AsyncIterator[Connection]:
    """One moment of the old database, in a transaction that cannot write, while the old system goes on working."""
    try:
        old = await asyncpg.connect(url, ssl=_tls_for(url), timeout=10)
    except ValueError as error:  # its text may quote the password
        raise SdaError("--from must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE.") from error
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise SdaError(f"Cannot connect to the old database: {describe(error)}") from error
    try:
        await old.transaction(isolation="repeatable_read", readonly=True).start()
        await old.execute(_SET_UP)
        yield old
    finally:
        old.terminate()


async def batches(old: Connection, query: str, size: int) -> AsyncIterator[list[asyncpg.Record]]:
    cursor = await old.cursor(query)
    while rows := await cursor.fetch(size):
        yield rows


def _tls_for(url: str) -> ssl.SSLContext | Literal["verify-full"] | None:
    """Unless the URL says otherwise, another machine has to prove its name, as the node's own database does."""
    parts = urlsplit(url)
    options = parse_qs(parts.query)
    if "sslmode" in options or parts.hostname in (None, *LOOPBACK):
        return None
    return "verify-full" if "sslrootcert" in options else ssl.create_default_context()
