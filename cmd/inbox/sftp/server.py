"""The SSH side: one subsystem after a login, and nothing else."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from typing import Literal

import asyncssh
import structlog
from asyncssh.packet import SSHPacket
from asyncssh.sftp import SFTPServerHandler
from asyncssh.stream import SSHServerStreamSession
from prometheus_client import Counter
from yarl import URL

from inbox.announcer import Announcer
from inbox.quota import Quotas
from inbox.sftp.folder import Folder
from inbox.sftp.session import Session
from inbox.sftp.settings import SftpSettings
from sda_common.daemon.sockets import listen
from sda_common.errors import Outage, SettingError, describe
from sda_common.logins.directory import Account, Directory, DirectorySettings
from sda_common.logins.passwords import Passwords, Throttled
from sda_common.logins.record import LoginRecord
from sda_common.storage.inbox import Inbox
from sda_common.storage.posix import PosixStorage

log = structlog.get_logger()

LOGINS = Counter("sda_sftp_logins", "Attempts to log in, by how they ended.", ["outcome"])

_SFTP_VERSION = 3
_SESSIONS_PER_USER, _MIB_PER_SESSION = 12, 20
# A client takes its own favourite among these. OpenSSH's would be ChaCha20, which asyncssh is slow at.
_CIPHERS = ["aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes256-ctr"]
_MACS = ["hmac-sha2-256-etm@openssh.com", "hmac-sha2-512-etm@openssh.com", "hmac-sha2-256", "hmac-sha2-512"]


class Server:
    def __init__(
        self,
        settings: SftpSettings,
        announcer: Announcer,
        quotas: Quotas,
        memory_mib: int,
        environment: Mapping[str, str],
    ) -> None:
        """`memory_mib` is what its sessions may take together."""
        inbox = announcer.inbox.storage if isinstance(announcer.inbox, Inbox) else None
        # In the layout `sda`, two users can have one folder.
        if not isinstance(inbox, PosixStorage) or announcer.layout.style == "sda":
            raise SettingError(
                settings.variable("host_key"), "SFTP needs a POSIX inbox and the layout localega or sda-sftp"
            )
        try:
            self._host_key = asyncssh.read_private_key(settings.host_key or "")
        except (OSError, ValueError) as error:
            raise SettingError(settings.variable("host_key"), describe(error)) from None
        self._socket = listen(settings)
        self._announcer = announcer
        self._volume = inbox.volume
        self._quotas = quotas
        self._most_sessions = max(memory_mib // _MIB_PER_SESSION, _SESSIONS_PER_USER)
        self._sessions: dict[_OnlySftp, str] = {}
        host, port = self._socket.getsockname()[:2]
        bound = None if ip_address(host).is_unspecified else URL.build(host=host, port=port).authority
        self.address = settings.address or bound
        self.fingerprint = self._host_key.get_fingerprint()
        self.record = LoginRecord(announcer.database)
        self.directory = Directory(DirectorySettings.load(environment=environment))
        self.passwords = Passwords(self.directory, announcer.layout, self.record, "password")

    async def run(self) -> None:
        async with asyncssh.listen(
            sock=self._socket,
            server_factory=partial(_Connection, self),
            server_host_keys=[self._host_key],
            encryption_algs=_CIPHERS,
            mac_algs=_MACS,
            compression_algs=None,
            config=None,
            gss_host=None,
            allow_pty=False,
            line_editor=False,
            agent_forwarding=False,
            encoding=None,
            login_timeout=60,
            keepalive_interval=15,  # a dead connection keeps its file locked until it is noticed
            window=2**22,
            max_pktsize=2**18,
        ):
            await self.record.keep_writing()

    def open_session(self, user: str) -> "_OnlySftp":
        users = list(self._sessions.values())
        if len(users) >= self._most_sessions or users.count(user) >= _SESSIONS_PER_USER:
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_RESOURCE_SHORTAGE, "Too many sessions are open. Try later.")
        self._sessions[session := _OnlySftp(partial(self._session_for, user), self._sessions.pop)] = user
        return session

    def _session_for(self, user: str, channel: asyncssh.SSHServerChannel[bytes]) -> Session:
        folder = Folder(self._volume, self._announcer.layout, user)
        return Session(channel, folder, self._quotas[user], self._announcer)


class _Connection(asyncssh.SSHServer):
    """Whatever is not allowed here, such as forwarding, asyncssh refuses."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._method: Literal["password", "key"] = "password"
        self._users: dict[str, str] = {}
        """As the directory spells them, by the name that was typed."""

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn
        self._address = (conn.get_extra_info("peername") or ["unknown"])[0]

    def connection_lost(self, exc: Exception | None) -> None:
        if exc and not isinstance(exc, asyncssh.Error | OSError):  # asyncssh would keep our own bugs to itself
            log.error("a connection crashed", exc_info=exc)

    def password_auth_supported(self) -> bool:
        return True

    def public_key_auth_supported(self) -> bool:
        return True

    async def validate_password(self, username: str, password: str) -> bool:
        self._method = "password"
        accepted = await self._ask(username, self._server.passwords.check(username, self._address, password))
        if not accepted:
            LOGINS.labels("refused").inc()
        return accepted

    async def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        self._method = "key"
        return await self._ask(username, self._account_with(username, key))

    async def _account_with(self, name: str, key: asyncssh.SSHKey) -> Account | None:
        account = await self._server.passwords.account_of(name, self._address)
        for text in account.ssh_keys if account else ():
            with suppress(ValueError):  # one broken key must not lock out the others
                if asyncssh.import_public_key(text.strip()).public_data == key.public_data:
                    return account
        return None

    def auth_completed(self) -> None:
        self._user = self._users[self._connection.get_extra_info("username")]
        LOGINS.labels("accepted").inc()
        self._server.record.note(self._user, self._address, self._method, accepted=True)

    def session_requested(self) -> "_OnlySftp":
        return self._server.open_session(self._user)

    async def _ask(self, name: str, check: Awaitable[Account | None]) -> bool:
        try:
            if account := await check:
                self._users[name] = account.username
                return True
        except Throttled as throttled:
            self._connection.disconnect(asyncssh.DISC_NO_MORE_AUTH_METHODS_AVAILABLE, str(throttled))
        except Outage as outage:
            LOGINS.labels("outage").inc()
            log.warning("cannot check a login", reason=describe(outage))
            self._connection.disconnect(asyncssh.DISC_SERVICE_NOT_AVAILABLE, "Logins cannot be checked now. Try later.")
        return False


class _OnlySftp(SSHServerStreamSession[bytes]):
    def __init__(
        self, session_for: Callable[[asyncssh.SSHServerChannel[bytes]], Session], ended: Callable[["_OnlySftp"], object]
    ) -> None:
        super().__init__(None)  # with no handler, it refuses shells and commands
        self._session_for, self._ended = session_for, ended

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended(self)
        super().connection_lost(exc)

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def session_started(self) -> None:
        channel = self._chan
        assert isinstance(channel, asyncssh.SSHServerChannel)
        reader, writer = asyncssh.SSHReader(self, channel), asyncssh.SSHWriter(self, channel)
        handler = _Handler(self._session_for(channel), reader, writer, _SFTP_VERSION)
        channel.get_connection().create_task(handler.run())


class _Handler(SFTPServerHandler):
    _server: Session

    async def run(self) -> None:
        await self._server.begin()
        await super().run()

    async def _cleanup(self, exc: Exception | None) -> None:
        """At a session's end asyncssh closes its open files, just as if the client had asked to."""
        self._server.has_ended = True
        await self._server.tidy_up()
        if not exc and not self._server.channel.is_closing():
            self._server.channel.exit(0)  # or scp reports a failure
        await super()._cleanup(exc)

    async def _process_packet(self, pkttype: int, pktid: int, packet: SSHPacket) -> None:
        """OpenSSH ignores bytes after a request's last field, and rclone 1.60 sends some with a file's last write."""
        packet.check_end = lambda: None  # type: ignore[method-assign]
        await super()._process_packet(pkttype, pktid, packet)

    async def _tell_limits(self, _: object) -> asyncssh.SFTPLimits:
        """Those of OpenSSH's server, whose older clients fail on the 4 MiB that asyncssh would offer."""
        return asyncssh.SFTPLimits(2**18, 2**18 - 1024, 2**18 - 1024, 0)

    _packet_handlers = SFTPServerHandler._packet_handlers | {b"limits@openssh.com": _tell_limits}  # type: ignore[assignment]
