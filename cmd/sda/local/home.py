"""The local node's folder, and what it remembers from one start to the next."""

import errno
import fcntl
import os
import pwd
import random
import secrets
import signal
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from sda.local.supervisor import Program
from sda.output_file import write_private
from sda_common.errors import SdaError

HOST = "127.0.0.1"
PORTS = range(20_000, 32_000)  # below those that the kernel hands to clients, which could take one during a restart


class Credentials(NamedTuple):
    """For TLS, as PEM."""

    ca: str
    cert: str
    key: str


class Memory(BaseModel):
    storage: dict[str, str] = {}
    is_standalone: bool | None = None
    ports: dict[str, int] = {}
    passwords: dict[str, str] = {}


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.path.mkdir(parents=True, exist_ok=True)
        self._descriptors = [os.open(self.path, os.O_RDONLY)]
        try:
            fcntl.flock(self._descriptors[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise SdaError(f"A node is already running in {self.path}.") from None
        self._file = self.path / "node.json"
        self.memory = Memory.model_validate_json(self._file.read_bytes()) if self._file.exists() else Memory()
        self.memory.ports = {name: port for name, port in self.memory.ports.items() if self._reserve(port)}

    def port(self, name: str) -> int:
        while name not in self.memory.ports:
            port = random.SystemRandom().choice(PORTS)
            if self._reserve(port):
                self.memory.ports[name] = port
                self.save()
        return self.memory.ports[name]

    def password(self, name: str) -> str:
        if name not in self.memory.passwords:
            self.memory.passwords[name] = secrets.token_hex(16)
            self.save()
        return self.memory.passwords[name]

    def save(self) -> None:
        write_private(self._file, self.memory.model_dump_json(indent=2))

    def server_folder(self, name: str) -> "ServerFolder":
        folder = ServerFolder(self.path / "servers" / name)
        self._descriptors.append(folder.descriptor)
        return folder

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _reserve(self, port: int) -> bool:
        """A port is unbound while its server starts or restarts, so an abstract socket keeps other nodes off it."""
        with socket.socket(socket.AF_UNIX) as reservation:
            try:
                reservation.bind(f"\0fega-sda port {port}")
                socket.create_server((HOST, port)).close()
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                return False
            self._descriptors.append(reservation.detach())
        return True


class ServerFolder:
    """A server's own folder. Under root, the server runs as `nobody`."""

    # The server reaches its folder through an inherited descriptor. That works below a folder that is closed
    # to its user, such as root's home, and keeps spaces and quotes out of the servers' start scripts.
    inside = Path("/proc/self/fd/9")
    _AS_DESCRIPTOR_9 = ("/bin/sh", "-c", 'exec "$@" 9<&0 </dev/null', "sh")

    def __init__(self, path: Path) -> None:
        self.path = path
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._hand_over(path)
        self.descriptor = os.open(path, os.O_RDONLY)

    def put(self, name: str, text: str) -> Path:
        """Write a file, and return its path as the server sees it."""
        write_private(self.path / name, text)
        self._hand_over(self.path / name)
        return self.inside / name

    def put_credentials(self, credentials: Credentials) -> list[Path]:
        return [self.put(f"{part}.pem", pem) for part, pem in credentials._asdict().items()]

    def program(
        self,
        prefix: Path,
        command: Sequence[object],
        environment: Mapping[str, str],
        stop_signal: signal.Signals = signal.SIGTERM,
    ) -> Program:
        base = {"PATH": f"{prefix}/bin:{os.defpath}", "HOME": str(self.inside), "LANG": "C.UTF-8"}
        return Program(
            [*self._AS_DESCRIPTOR_9, *map(str, command)],
            base | dict(environment),
            stop_signal,
            self._user,
            self.descriptor,
        )

    def _hand_over(self, path: Path) -> None:
        if self._user:
            os.chown(path, self._user.pw_uid, self._user.pw_gid)
