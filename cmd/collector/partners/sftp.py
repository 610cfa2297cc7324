import asyncio
import posixpath
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, cast

import asyncssh
from asyncssh import SFTPAttrs, SFTPClient, SFTPClientFile

from collector.partners import Partner, Remote
from sda_common.concurrency import run_aside
from sda_common.errors import Outage, SdaError, describe
from sda_common.sources import Source
from sda_common.storage.base import CHUNK_SIZE, Changed, Chunks, Entry, Listing, Missing, NotAFile

T = TypeVar("T")

_SECONDS_TO_ANSWER = 120
_CUT = (asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection, asyncssh.DisconnectError, OSError)


@dataclass(frozen=True)
class _Session:
    ssh: asyncssh.SSHClientConnection
    sftp: SFTPClient


class Connection(Partner):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        path = source.address.path
        self._root = path.removeprefix("/~").lstrip("/") if path == "/~" or path.startswith("/~/") else path
        self._session: _Session | None = None
        self._logging_in = asyncio.Lock()

    def scan(self) -> Listing:
        listing, folders = Listing(), [""]
        while folders:
            folder = folders.pop()
            try:
                children = self.ask(lambda session: session.sftp.readdir(self._path(folder)))  # noqa: B023
            except (Missing, asyncssh.SFTPError) as error:
                if not folder:
                    raise
                listing.unreadable[folder] = describe(error)
                continue
            for child in children:
                name = child.filename.decode(errors="surrogateescape")
                if child.attrs.type == asyncssh.FILEXFER_TYPE_DIRECTORY and name not in (".", ".."):
                    folders.append(f"{folder}{name}/")
                elif child.attrs.type == asyncssh.FILEXFER_TYPE_REGULAR:
                    listing.entries.append(_entry(folder + name, child.attrs))
        return listing

    @contextmanager
    def open(self, location: str) -> Iterator[Remote]:
        attributes = self.ask(lambda session: session.sftp.stat(self._path(location)))
        if attributes.type != asyncssh.FILEXFER_TYPE_REGULAR:
            raise NotAFile(f"{location} is not a regular file")
        yield _File(self, self._path(location), _entry(location, attributes))

    def close(self) -> None:
        run_aside(self._hang_up(self._session))

    def ask(self, request: Callable[[_Session], Awaitable[T]], opened_in: _Session | None = None) -> T:
        """A request about an open file stays in that file's session, so that its failure ends no newer one."""

        async def whole() -> T:
            session = opened_in
            try:
                async with asyncio.timeout(_SECONDS_TO_ANSWER):
                    session = session or await self._current_session()
                    return await request(session)
            except asyncssh.HostKeyNotVerifiable:
                raise SdaError("The server's host key is not the known one.") from None
            except asyncssh.SFTPNoSuchFile:
                raise Missing("the partner has no such file or folder") from None
            except _CUT as error:
                await self._hang_up(session)
                raise Outage(f"{self.source.address.host}: {describe(error)}") from error

        return run_aside(whole())

    async def _current_session(self) -> _Session:
        async with self._logging_in:
            self._session = self._session or await self._log_in()
            return self._session

    async def _log_in(self) -> _Session:
        source, url = self.source, self.source.address
        password = source.password.read() if source.password else None
        key = asyncssh.import_private_key(source.private_key.read(), password) if source.private_key else None
        trusted = [asyncssh.import_public_key(each) for each in source.host_key]
        ssh = await asyncssh.connect(
            url.host or "",
            url.port or 22,
            username=source.login or url.user,
            known_hosts=(trusted, [], []) if trusted else str(source.known_hosts),
            password=None if key else password,
            client_keys=[key] if key else None,
            config=None,  # nothing of this machine's own SSH settings, keys or tickets goes to a partner
            x509_trusted_certs=None,
            x509_trusted_cert_paths=None,
            agent_path=None,
            gss_host=None,
        )
        try:
            return _Session(ssh, await ssh.start_sftp_client())
        except BaseException:
            ssh.abort()
            raise

    async def _hang_up(self, session: _Session | None) -> None:
        if session:
            session.ssh.abort()
        if session is self._session:
            self._session = None

    def _path(self, location: str) -> bytes:
        return (posixpath.join(self._root, location) or ".").encode(errors="surrogateescape")


@dataclass
class _File:
    connection: Connection
    path: bytes
    entry: Entry

    def chunks(self, begin: int) -> Chunks:
        async def open_in(session: _Session) -> tuple[_Session, SFTPClientFile]:
            return session, await session.sftp.open(self.path, "rb")

        session, file = self.connection.ask(open_in)
        ask = partial(self.connection.ask, opened_in=session)

        def read(at: int) -> bytes:
            return cast(bytes, ask(lambda _: file.read(min(CHUNK_SIZE, self.entry.size - at), at)))

        try:
            while begin < self.entry.size and (data := read(begin)):
                begin += len(data)
                yield memoryview(data)
            if _entry(self.entry.key, ask(lambda _: file.stat())) != self.entry:
                raise Changed(self.entry.key)
        finally:
            with suppress(Exception):
                run_aside(asyncio.wait_for(file.close(), 5))


def _entry(key: str, attributes: SFTPAttrs) -> Entry:
    return Entry(key, attributes.size or 0, attributes.mtime or 0, str(attributes.mtime))
