"""A node without Central EGA, whose operators give the orders and the accession IDs."""

import base64
import hashlib

from pydantic import Field

from sda_common.database.connection import Database, Sql
from sda_common.errors import Misconfigured, SdaError, SettingError
from sda_common.settings import Settings

IS_STANDALONE = "(SELECT is_standalone FROM node)"
"""SQL. The database has the last word, so that no variable in one shell can make a federated node take orders."""


class StandaloneSettings(Settings):
    standalone: bool | None = Field(
        None,
        description="`true` for a node without Central EGA. `sda db migrate` records it, and each daemon needs it.",
    )
    standalone_automatic: bool = Field(
        False, description="Whether the interceptor of such a node has every upload ingested, and gives it an ID."
    )
    standalone_id_prefix: str = Field(
        "File-", pattern=r"^[!-~]{1,64}$", description="What the accession IDs start with that the node makes up."
    )

    def check(self) -> None:
        if self.standalone_automatic and not self.standalone:
            raise SettingError(self.variable("standalone_automatic"), "needs SDA_STANDALONE=true")

    def new_id(self, inbox_path: str, decrypted_sha256: str) -> str:
        """The same content at the same path gets the same ID, so asking twice cannot give a file two."""
        digest = hashlib.sha256(f"{decrypted_sha256} {inbox_path}".encode()).digest()
        letters = base64.b32encode(digest).decode().lower()
        return f"{self.standalone_id_prefix}{letters[:6]}-{letters[6:12]}"

    async def require_same_mode(self, sql: Sql) -> None:
        if (recorded := await is_standalone(sql)) != bool(self.standalone):
            complaint = f"the database is that of a {'standalone' if recorded else 'federated'} node. Correct this"
            raise Misconfigured(self.variable("standalone"), f"{complaint}, or run `sda db migrate` with it set")


async def is_standalone(source: "Database | Sql") -> bool:
    return bool(await source.fetchval(f"SELECT {IS_STANDALONE}"))


async def require_central(database: Database) -> None:
    if await is_standalone(database):
        raise SdaError(
            "This node is standalone, and has no Central EGA. See `sda files --help` and `sda datasets --help`."
        )


async def require_standalone(database: Database) -> None:
    if not await is_standalone(database):
        raise IsFederated("This node is federated, so only Central EGA can order that. A standalone node takes it.")


class IsFederated(SdaError):
    pass
