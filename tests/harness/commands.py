import asyncio
import json
import os
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.harness.forks import run_forked

ROOT = Path(__file__).parents[2]


@dataclass
class Result:
    status: int
    out: str
    err: str
    raw: bytes = b""
    """The output, for one that is not text."""

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        assert self.out, self.err
        return json.loads(self.out)


def _with_outer(env):
    outer = {
        name: value for name, value in os.environ.items() if not name.startswith("SDA_") or name == "SDA_CACHE_DIR"
    }
    return outer | (env or {})


async def forked(module, *arguments, env=None, stdin=b"", seconds=90):
    status, out, err = await run_forked(module, arguments, _with_outer(env), stdin, seconds)
    assert b"UserWarning" not in err, err.decode()
    return Result(status, out.decode(errors="replace"), err.decode(), out)


sda = partial(forked, "sda")


async def run(program, *arguments, env=None, stdin=b"", seconds=90):
    """Run one of the project's console scripts from its very start."""
    pipe = asyncio.subprocess.PIPE
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    process = await asyncio.create_subprocess_exec(*command, env=_with_outer(env), stdin=pipe, stdout=pipe, stderr=pipe)
    try:
        out, err = await asyncio.wait_for(process.communicate(stdin), seconds)
    except TimeoutError:
        process.kill()
        raise
    return Result(process.returncode, out.decode(errors="replace"), err.decode(), out)
