"""Running another package's inspector in a process of its own, where hanging or crashing harms nothing else."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from pydantic import BaseModel

from sda_common.errors import SdaError
from sda_common.findings import Finding

_CALLS_PER_WAIT = 3  # its start, a feed and its findings. The process itself holds each call to its limit.


class PlugInFailed(SdaError):
    pass


class _Answer(BaseModel):
    findings: list[Finding] = []
    error: str | None = None


class PlugIn:
    def __init__(self, class_name: str, filepath: str, seconds: float) -> None:
        """Each call may take `seconds`. The process gets none of the node's settings, and none of its keys."""
        self._seconds = seconds
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_CALLS_PER_WAIT * seconds)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "verify.plug_in_host", class_name, str(seconds)],
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if not name.startswith("SDA_")},
                start_new_session=True,
            )
        self._unsent = f"{json.dumps(filepath)}\n".encode()

    def feed(self, plaintext: memoryview) -> None:
        try:
            self._socket.sendall(self._unsent)
            self._unsent = b""
            self._socket.sendall(plaintext)
        except ConnectionError:
            self._answer()
            raise

    def findings(self) -> list[Finding]:
        self.feed(memoryview(b""))
        self._socket.shutdown(socket.SHUT_WR)
        return self._answer()

    def close(self) -> None:
        self._socket.close()
        with self._process, suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # with whatever it has started

    def _answer(self) -> list[Finding]:
        said, _ = self._process.communicate(timeout=_CALLS_PER_WAIT * self._seconds)
        if not said:
            raise PlugInFailed(f"it ended with the status {self._process.returncode}")
        answer = _Answer.model_validate_json(said)
        if answer.error:
            raise PlugInFailed(f"it raised {answer.error}")
        return answer.findings
