"""What forks.py imports before it forks. The daemons' modules are left out, or each would have all their metrics."""

import gc
import importlib
import os
import pkgutil

import sda
import sda_common

LIBRARIES = ["asyncssh", "fastapi", "jinja2", "rich.console", "rich.progress", "rich.table", "uvicorn", "yaml"]

for name in [
    *LIBRARIES,
    *(
        each.name
        for package in (sda, sda_common)
        for each in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    ),
]:
    importlib.import_module(name)
gc.freeze()
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # as the local node gives its processes
