"""The connection to PostgreSQL. In a daemon, work waits out an outage and then runs again from its start."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import asyncpg
from pydantic import Field, SecretStr
from pydantic_settings import SettingsConfigDict
from tenacity import AsyncRetrying, retry_if_exception_type, wait_random_exponential
from yarl import URL

from sda_common.errors import Misconfigured, Outage, SdaError, SettingError, describe
from sda_common.settings import TlsSettings

if TYPE_CHECKING:
    from asyncpg.pool import PoolConnectionProxy

Sql: TypeAlias = "PoolConnectionProxy[asyncpg.Record]"
T = TypeVar("T")

_TIMEOUT = 30
_OLDEST_POSTGRESQL = 14
_NEEDS_A_SESSION = "leads to a pooler that shares sessions. Give PgBouncer pool_mode = session for this database."
_SET_UP = f"""
    DO $$ BEGIN
        IF current_setting('sda.in_use', true) = 'yes' THEN RAISE assert_failure; END IF;  -- by another client
    END $$;
    SET sda.in_use = 'yes';
    SET idle_in_transaction_session_timeout = '{_TIMEOUT}s';  -- a frozen replica must not keep its locks
    SET jit = off;
    SET random_page_cost = 1.1;  -- every query is meant to use an index, even when a backlog makes it long
"""
_AWAY = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.InsufficientResourcesError,  # a full disk, or too many connections
    asyncpg.PostgresSystemError,
    asyncpg.ReadOnlySQLTransactionError,  # a failover has left us on a standby
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.TransactionRollbackError,  # a deadlock
)
_RETRYING = AsyncRetrying(retry=retry_if_exception_type(Outage), wait=wait_random_exponential(multiplier=0.05, max=2))


class DatabaseSettings(TlsSettings):
    model_config = SettingsConfigDict(env_prefix="SDA_DATABASE_")

    url: SecretStr = Field(
        description="`postgresql://USER:PASSWORD@HOST:PORT/DATABASE`. Add `?sslmode=disable` for no TLS."
    )
    password: SecretStr | None = Field(None, description="The password, if the URL has none.")

    @property
    def uses_tls(self) -> bool:
        return self.address.query.get("sslmode") != "disable"

    @property
    def address(self) -> URL:
        with suppress(ValueError):
            url = URL(self.url.get_secret_value())
            if url.scheme in ("postgresql", "postgres") and url.host:
                return url
        raise SettingError(self.variable("url"), "must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE")

    def check(self) -> None:
        if dict(self.address.query) not in ({}, {"sslmode": "verify-full"}, {"sslmode": "disable"}):
            raise SettingError(self.variable("url"), "takes no option but sslmode, as verify-full or disable")
        super().check()


class Database:
    def __init__(self, settings: DatabaseSettings, name: str, *, patient: bool) -> None:
        """`name` signs this program's events and outbox rows. One that is not `patient` raises Outage."""
        self._settings = settings
        self._patient = patient
        self._pool = asyncpg.create_pool(
            str(settings.address.with_query(None)),
            password=settings.password.get_secret_value() if settings.password else None,
            connect=self._connect,
            min_size=0,
            max_size=10,
            timeout=10,
            command_timeout=_TIMEOUT,
            reset=_keep_session,
            init=self._set_up,
            server_settings={"application_name": name},  # PgBouncer refuses most others
        )

    async def _connect(self, *arguments: Any, **options: Any) -> Any:
        """Certificates are read for each connection, so that a renewed one is picked up."""
        return await asyncpg.connect(*arguments, ssl=self._settings.tls_context() or False, **options)

    async def _set_up(self, connection: "asyncpg.Connection[asyncpg.Record]") -> None:
        url = self._settings.variable("url")
        if connection.get_server_version().major < _OLDEST_POSTGRESQL:
            raise Misconfigured(url, f"leads to a server older than PostgreSQL {_OLDEST_POSTGRESQL}")
        try:
            await connection.execute(_SET_UP)
        except asyncpg.AssertError:
            raise Misconfigured(url, _NEEDS_A_SESSION) from None

    async def transact(self, work: Callable[[Sql], Awaitable[T]], opening: str = "") -> T:
        """Run `work` in a transaction. It runs again if the commit's fate is unknown, so it must be idempotent.

        `opening` is SQL to send along with BEGIN.
        """

        async def whole(sql: Sql) -> T:
            await sql.execute(f"BEGIN; {opening}")
            result = await work(sql)
            await sql.execute("COMMIT")
            return result

        return await self.run(whole)

    async def run(self, work: Callable[[Sql], Awaitable[T]]) -> T:
        """Like transact, for work that is a single statement or only reads."""
        try:
            return await self.run_once(work)  # the retrying machinery costs as much as a query
        except Outage:
            if not self._patient:
                raise
        return await _RETRYING.copy()(self.run_once, work)

    async def execute(self, query: str, *arguments: object) -> None:
        await self.run(lambda sql: sql.execute(query, *arguments))

    async def fetch(self, query: str, *arguments: object) -> list[asyncpg.Record]:
        return await self.run(lambda sql: sql.fetch(query, *arguments))

    async def fetchval(self, query: str, *arguments: object) -> Any:
        return await self.run(lambda sql: sql.fetchval(query, *arguments))

    async def run_once(self, work: Callable[[Sql], Awaitable[T]]) -> T:
        try:
            async with (await self._pool).acquire() as sql:
                return await _cleanly(sql, work)
        except (asyncpg.InvalidAuthorizationSpecificationError, asyncpg.InvalidCatalogNameError) as error:
            raise Misconfigured(self._settings.variable("url"), str(error)) from error
        except (asyncpg.DuplicatePreparedStatementError, asyncpg.InvalidSQLStatementNameError) as error:
            raise Misconfigured(self._settings.variable("url"), _NEEDS_A_SESSION) from error
        except ssl.SSLCertVerificationError as error:
            raise Misconfigured(self._settings.variable("tls_ca"), error.verify_message) from error
        except _AWAY as error:
            if isinstance(error, ValueError):  # asyncpg's complaint about an argument is also an InterfaceError
                raise
            if "rejected SSL upgrade" in str(error):
                raise Misconfigured(self._settings.variable("url"), "the server has no TLS: see sslmode") from error
            raise Outage(f"cannot use the database: {describe(error)}") from error

    async def close(self) -> None:
        with suppress(*_AWAY):
            await asyncio.wait_for(self._pool.close(), 2)


async def paged(source: "Database | Sql", query: str, after: object, *more: object) -> AsyncIterator[asyncpg.Record]:
    """All rows of a query that gives some whose `id` is above $1, in its order."""
    while rows := await source.fetch(query, after, *more):
        for row in rows:
            yield row
        after = rows[-1]["id"]


@contextmanager
def own_file_errors() -> Iterator[None]:
    """For a local file that is used within a transaction, where an OSError would pass for a lost connection."""
    try:
        yield
    except OSError as error:
        raise SdaError(describe(error)) from error


async def _cleanly(sql: Sql, work: Callable[[Sql], Awaitable[T]]) -> T:
    """Leave no transaction open, and never wait for a server that hangs to roll one back."""
    try:
        return await work(sql)
    except BaseException as error:
        with suppress(asyncpg.InterfaceError):  # the pool has already dropped the connection
            if isinstance(error, (*_AWAY, asyncio.CancelledError)):
                sql.terminate()
            elif sql.is_in_transaction():
                await sql.execute("ROLLBACK")
        raise


async def _keep_session(_: object) -> None:
    """A session keeps the settings that it began with, so the pool's round trip to reset it is spared."""
