import json
import subprocess
import sys

import pytest

PROGRAM = """
import logging, sys, structlog
from sda_common import logs

logs.configure(sys.argv[1])
path = "/".join(["alice", "patient"])
try:
    try:
        open(path)
    except OSError as error:
        structlog.get_logger().warning("one", path=path, error=error)
        raise ExceptionGroup(path, [ValueError(path)]) from error
except Exception:
    structlog.get_logger().exception("two")
    logging.getLogger("asyncio").exception(f"Task exception was never retrieved\\nfuture: <Task {path}>")
"""


@pytest.mark.parametrize("level", ["info", "debug"])
def test_a_path_is_logged_only_at_the_level_debug(level):
    said = subprocess.run([sys.executable, "-c", PROGRAM, level], capture_output=True, text=True, check=True).stderr
    one, two, three = map(json.loads, said.splitlines())
    assert one["error"] == "FileNotFoundError: No such file or directory"
    assert all("ValueError" in each["exception"] and "line 12" in each["exception"] for each in (two, three))
    assert ["alice/patient" in line for line in said.splitlines()] == [level == "debug"] * 3
