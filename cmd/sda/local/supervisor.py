"""Runs the local node's processes, and starts again any that dies."""

import asyncio
import ctypes
import os
import pwd
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_SECONDS_TO_STOP = 30
_libc = ctypes.CDLL(None)


@dataclass(frozen=True)
class Program:
    command: Sequence[str]
    environment: Mapping[str, str]
    stop_signal: signal.Signals = signal.SIGTERM
    user: pwd.struct_passwd | None = None
    stdin: int = subprocess.DEVNULL

    async def spawn(self, log: Path) -> asyncio.subprocess.Process:
        with log.open("ab") as output:
            return await asyncio.create_subprocess_exec(
                *self.command,
                env=self.environment,
                cwd="/",
                stdin=self.stdin,
                stdout=output,
                stderr=output,
                user=self.user.pw_uid if self.user else None,
                group=self.user.pw_gid if self.user else None,
                extra_groups=[] if self.user else None,
                start_new_session=True,  # Ctrl-C is for us, so that we can stop things in order
                preexec_fn=self._prepare,
            )

    def _prepare(self) -> None:
        _libc.prctl(_PR_SET_PDEATHSIG, int(self.stop_signal))  # so that it stops even if we are killed
        # A dozen processes that wake each other share a few cores. This lets each finish its turn.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class Supervisor:
    def __init__(self, folder: Path) -> None:
        self.programs: dict[str, Program] = {}
        self.deaths: dict[str, int] = {}
        self._logs, self._pids = folder / "logs", folder / "pids"
        self._processes: dict[str, asyncio.subprocess.Process] = {}
        self._keepers: dict[str, asyncio.Task[None]] = {}
        for made in (self._logs, self._pids):
            made.mkdir(exist_ok=True)

    @property
    def running(self) -> list[str]:
        return list(self._keepers)

    def log_of(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    async def start(self, name: str, program: Program | None = None) -> None:
        if program:
            self.programs[name] = program
        self.deaths[name] = 0
        await self._spawn(name)
        self._keepers[name] = asyncio.create_task(self._keep(name))

    def send(self, name: str, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            if self._processes[name].returncode is None:
                os.kill(self._processes[name].pid, number)

    async def stop(self, name: str, number: signal.Signals | None = None) -> int:
        """Stop a process for good, and return its exit status."""
        keeper = self._keepers.pop(name)
        keeper.cancel()
        await asyncio.wait([keeper])
        self.send(name, number or self.programs[name].stop_signal)
        self.send(name, signal.SIGCONT)
        process = self._processes[name]
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _SECONDS_TO_STOP)
        self.send(name, signal.SIGKILL)
        (self._pids / name).unlink(missing_ok=True)
        return await process.wait()

    async def _spawn(self, name: str) -> None:
        self._processes[name] = process = await self.programs[name].spawn(self.log_of(name))
        fresh = self._pids / f".{name}"
        fresh.write_text(f"{process.pid}\n")
        fresh.replace(self._pids / name)

    async def _keep(self, name: str) -> None:
        pause = 0.0
        while True:
            started = time.monotonic()
            await self._processes[name].wait()
            self.deaths[name] += 1
            pause = min(pause + 0.2, 2) if time.monotonic() - started < 3 else 0.1
            await asyncio.sleep(pause)
            await self._spawn(name)
