import asyncio
import os
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("command", ["status", "status --json", "files list", "doctor", "--help"])
async def test_a_closed_pipe_is_no_finding_and_no_error(posix, command):
    reading, writing = os.pipe()
    os.close(reading)
    process = await asyncio.create_subprocess_exec(
        *(Path(sys.executable).with_name("sda"), *command.split()),
        env=posix.node.env,
        stdout=writing,
        stderr=asyncio.subprocess.PIPE,
    )
    os.close(writing)
    assert ((await process.communicate())[1], process.returncode) == (b"", 141)
