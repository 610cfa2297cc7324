"""How many large files a daemon takes on at once, from the cores and the memory that it may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

_FEWEST = 4
_BASE_MIB = 100

REPAIRS_AT_ONCE = 2
"""Large copies that ingest repairs beside those that it archives."""


def usable_cores(cpu_max: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # no cgroup, or one without a limit
        quota, period = map(int, cpu_max.read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


def large_tasks_at_once(cores: int, budget_mib: int, task_mib: int) -> int:
    """A large task keeps two cores busy when its storage is fast, and mostly waits when that is not."""
    wanted = max(2 * cores, _FEWEST)
    return max(min(wanted, (budget_mib - _BASE_MIB) // max(task_mib, 1) - REPAIRS_AT_ONCE), 1)
