"""The connection to PostgreSQL. In a daemon, work waits out an outage and then runs again from its start."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import asyncpg
from pydantic import Field, SecretStr
from pydantic_settings import SettingsConfigDict
from tenacity import AsyncRetrying, retry_if_exception_type, wait_random_exponential
from yarl import URL

from sda_common.batches import Batcher
from sda_common.errors import Misconfigured, Outage, SdaError, SettingError, describe
from sda_common.settings import TlsSettings

if TYPE_CHECKING:
    from asyncpg.pool import PoolConnectionProxy

Sql: TypeAlias = "PoolConnectionProxy[asyncpg.Record]"
T = TypeVar("T")

_STATEMENT_SECONDS = 30
_SECONDS_TO_ANSWER = _STATEMENT_SECONDS + 5  # a server that has not even ended the statement by then is away
NO_TIME_LIMIT = 7 * 24 * 3600
_OLDEST_POSTGRESQL = 14
_NEEDS_A_SESSION = "leads to a pooler that shares sessions. Give PgBouncer pool_mode = session for this database."
_SET_UP = f"""
    DO $$ BEGIN
        IF current_setting('sda.in_use', true) = 'yes' THEN RAISE assert_failure; END IF;  -- by another client
    END $$;
    SET sda.in_use = 'yes';
    SET statement_timeout = '{_STATEMENT_SECONDS}s';
    SET lock_timeout = '{_STATEMENT_SECONDS - 10}s';  -- a long wait for somebody else is an outage
    SET idle_in_transaction_session_timeout = '{_STATEMENT_SECONDS}s';  -- a frozen replica must not keep its locks
    SET search_path = public;  -- not the download service's schema, which may have the user's name
    SET jit = off;
    SET random_page_cost = 1.1;  -- every query is meant to use an index, even when a backlog makes it long
"""
# The statistics of a queue are always out of date, and only a plain index scan learns to skip the rows of old versions.
_ONLY_BY_INDEX = """
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET plan_cache_mode = force_generic_plan;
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
    asyncpg.LockNotAvailableError,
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
    def __init__(self, settings: DatabaseSettings, name: str, *, patient: bool, _is_for_tasks: bool = False) -> None:
        """`name` signs this program's events and tasks. One that is not `patient` raises Outage."""
        self._settings = settings
        self._name = name
        self._patient = patient
        self._set_up_with = _SET_UP + _ONLY_BY_INDEX * _is_for_tasks
        self._lookups: dict[str, Batcher[object, list[asyncpg.Record]]] = {}
        self._changes: dict[str, Batcher[tuple[object, ...], None]] = {}
        self._pool = asyncpg.create_pool(
            str(settings.address.with_query(None)),
            password=settings.password.get_secret_value() if settings.password else None,
            connect=self._connect,
            min_size=0,
            max_size=4 if _is_for_tasks else 6,
            timeout=10,
            command_timeout=_SECONDS_TO_ANSWER,
            reset=_keep_session,
            init=self._set_up,
            server_settings={"application_name": name},  # PgBouncer refuses most others
        )

    @cached_property
    def for_tasks(self) -> "Database":
        """Connections of their own for the short statements that every task needs, which no handler can use up."""
        return Database(self._settings, self._name, patient=self._patient, _is_for_tasks=True)

    async def _connect(self, *arguments: Any, **options: Any) -> Any:
        """Certificates are read for each connection, so that a renewed one is picked up."""
        return await asyncpg.connect(*arguments, ssl=self._settings.tls_context() or False, **options)

    async def _set_up(self, connection: "asyncpg.Connection[asyncpg.Record]") -> None:
        url = self._settings.variable("url")
        if connection.get_server_version().major < _OLDEST_POSTGRESQL:
            raise Misconfigured(url, f"leads to a server older than PostgreSQL {_OLDEST_POSTGRESQL}")
        try:
            await connection.execute(self._set_up_with)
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

    async def fetch_with(self, settings: str, query: str, *arguments: object) -> list[asyncpg.Record]:
        """`settings` are statements such as SET LOCAL."""
        return await self.transact(lambda sql: sql.fetch(query, *arguments), settings)

    async def fetch_unhurried(self, query: str, *arguments: object) -> list[asyncpg.Record]:
        """For a statement that may touch every file."""

        async def fetch(sql: Sql) -> list[asyncpg.Record]:
            await lift_time_limits(sql)
            return await sql.fetch(query, *arguments, timeout=NO_TIME_LIMIT)

        return await self.transact(fetch)

    async def look_up(self, query: str, key: object) -> list[asyncpg.Record]:
        """The rows for one key, from a query that takes an array of keys and has the key as its first column.

        Tasks that look something up at the same time share one round trip.
        """
        if query not in self._lookups:
            self._lookups[query] = Batcher(partial(self._look_up_all, query))
        return await self._lookups[query].submit(key)

    async def _look_up_all(self, query: str, keys: Sequence[object]) -> list[list[asyncpg.Record]]:
        found: dict[object, list[asyncpg.Record]] = {key: [] for key in keys}
        for row in await self.for_tasks.fetch(query, list(found)):
            found[row[0]].append(row)
        return [found[key] for key in keys]

    async def execute_with_others(self, query: str, *arguments: object) -> None:
        """For a statement that takes an array of each argument. Tasks that run it at the same time share a commit."""
        if query not in self._changes:
            self._changes[query] = Batcher(partial(self._execute_all, query))
        await self._changes[query].submit(arguments)

    async def _execute_all(self, query: str, rows: Sequence[tuple[object, ...]]) -> list[None]:
        await self.for_tasks.execute(query, *zip(*rows, strict=True))
        return [None] * len(rows)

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
        except asyncpg.QueryCanceledError as error:
            raise SdaError(f"PostgreSQL ended a statement: {error.args[0]}") from error
        except _AWAY as error:
            if isinstance(error, ValueError):  # asyncpg's complaint about an argument is also an InterfaceError
                raise
            if "rejected SSL upgrade" in str(error):
                raise Misconfigured(self._settings.variable("url"), "the server has no TLS: see sslmode") from error
            raise Outage(f"cannot use the database: {describe(error)}") from error

    async def close(self) -> None:
        if "for_tasks" in vars(self):
            await self.for_tasks.close()
        with suppress(*_AWAY):
            await asyncio.wait_for(self._pool.close(), 2)


async def lift_time_limits(sql: Sql) -> None:
    """For the rest of the transaction. Give each long statement `timeout=NO_TIME_LIMIT` too."""
    await sql.execute("SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0")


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
