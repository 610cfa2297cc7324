"""Starting the project's programs by forking a process that has imported their libraries already.

Each is still a process of its own, which can be killed or frozen. It only starts in a tenth of the time.
"""

import asyncio
import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
import threading
from pathlib import Path

from sda.local.supervisor import Program

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.harness.preloaded"])


class Fork:
    """Has what the supervisor needs of an asyncio process."""

    def __init__(self, module, arguments, environment, streams):
        self._process = _CONTEXT.Process(target=_run, args=(module, list(map(str, arguments)), environment, streams))
        self._process.start()
        self._ended = asyncio.Event()
        self.pid, self.returncode = self._process.pid, None
        asyncio.get_running_loop().add_reader(self._process.sentinel, self._end)

    async def wait(self):
        await self._ended.wait()
        return self.returncode

    def _end(self):
        asyncio.get_running_loop().remove_reader(self._process.sentinel)
        self._process.join()
        self.returncode = self._process.exitcode
        self._process.close()
        self._ended.set()


class ForkedProgram(Program):
    async def spawn(self, log):
        match [word for word in self.command if word != "-P"]:
            case [sys.executable, "-m", module, *arguments]:
                return Fork(module, arguments, dict(self.environment), [os.devnull, log, log])
        return await super().spawn(log)


async def run_forked(module, arguments, environment, stdin, seconds):
    """Returns the exit status, and what was written to the two outputs."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        streams[0].write_bytes(stdin)
        fork = Fork(module, arguments, environment, streams)
        try:
            await asyncio.wait_for(fork.wait(), seconds)
        except TimeoutError:
            os.kill(fork.pid, signal.SIGKILL)
            raise
        return fork.returncode, streams[1].read_bytes(), streams[2].read_bytes()


def _run(module, arguments, environment, streams):
    os.setsid()
    Path("/proc/self/comm").write_text(module)  # which is how `top` tells the forks apart
    threading.Thread(target=_end_with_the_tests, daemon=True).start()
    for number, path in enumerate(streams):
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND if number else os.O_RDONLY
        os.dup2(os.open(path, flags, 0o644), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(":"))
    sys.argv = [module, *arguments]
    if main := sys.modules.get(f"{module}.__main__"):
        main.main()
    else:
        runpy.run_module(module, run_name="__main__")


def _end_with_the_tests():
    multiprocessing.parent_process().join()
    os.kill(os.getpid(), signal.SIGKILL)
