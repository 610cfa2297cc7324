"""What forks.py imports before it forks. The daemons' modules are left out, or each would have all their metrics."""

import gc
import importlib
import os
import pkgutil

import sda_common

LIBRARIES = ["asyncssh", "fastapi", "jinja2", "rich.console", "rich.progress", "rich.table", "uvicorn", "yaml"]
OF_THE_COMMAND = ["sda.__main__", "sda.session"]

for name in [
    *LIBRARIES,
    *OF_THE_COMMAND,
    *(each.name for each in pkgutil.walk_packages(sda_common.__path__, "sda_common.")),
]:
    importlib.import_module(name)
gc.freeze()
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # as the local node gives its processes
